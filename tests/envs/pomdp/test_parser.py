import tracemalloc
from unittest import mock

import numpy as np
import pytest

from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.pomdp import parse_pomdp, parser

HEAD = "discount: 0.9\nvalues: reward\nstates: a b c\nactions: go stay\nobservations: x y\n"
BODY = "T: * identity\nO: * uniform\n"


def parse(text):
    return parse_pomdp(text, "m.POMDP")


def sized(states, actions, observations):
    return (
        f"discount: 0.9 values: reward\nstates: {states}\nactions: {actions}\nobservations: {observations}\n"
    )


def random_file(rng):
    """A text, and the dense tables that come from obeying its statements one at a time."""
    sizes = dict(zip("aso", rng.integers(1, 5, 3), strict=True))
    tables, lines = {}, []

    def write(table, axes, depth, values):
        """Writes `values` below `depth` random indices."""
        pattern = [rng.integers(sizes[axis]) if rng.random() < 0.6 else None for axis in axes[:depth]]
        words = [
            "*" if index is None else rng.choice([f"{axis}{index}", f"{index}"])
            for axis, index in zip(axes, pattern, strict=False)
        ]
        cells = tuple(slice(None) if index is None else index for index in pattern)
        head = table + ":" + rng.choice([":", " : ", "\n:"]).join(words)
        if table != "R" and rng.random() < 0.3:
            # The same row, one entry at a time.
            row = values.reshape(-1, values.shape[-1])[0]
            head += " : *" * (2 - depth)
            lines.extend([f"{head} : * 0", *(f"{head} : {i} {p!r}" for i, p in enumerate(row.tolist()))])
            tables[table][cells] = row
        else:
            lines.append(head + " " + rng.choice([" ", "\n"]).join(map(repr, values.ravel().tolist())))
            tables[table][cells] = values

    for table, axes in (("T", "ass"), ("O", "aso"), ("R", "asso")):
        shape = [sizes[axis] for axis in axes]
        tables[table] = np.full(shape, 0.0 if table == "R" else 1 / shape[-1])
        lines += [] if table == "R" else [f"{table}: * uniform"]
        for _ in range(rng.integers(12)):
            depth = rng.choice([2, 3, 4, 4, 4, 4] if table == "R" else [1, 2])
            values = rng.normal(size=shape[depth:])
            if table != "R":
                values = np.where(values >= np.minimum(values.max(-1, keepdims=True), 0), np.abs(values), 0)
                values /= values.sum(-1, keepdims=True)
            write(table, axes, depth, values)
    names = (" ".join(f"{axis}{index}" for index in range(sizes[axis])) for axis in "sao")
    return sized(*names) + "\n".join(lines), tables


@pytest.mark.parametrize("seed", range(2))
def test_random_files_match_dense_tables_written_in_order(seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        text, dense = random_file(rng)
        model = parse(text)
        np.testing.assert_allclose(model.transition, dense["T"], atol=1e-14)
        np.testing.assert_allclose(model.observation, dense["O"], atol=1e-14)
        np.testing.assert_allclose(model.reward, np.einsum("ast,ato,asto->sa", *dense.values()), atol=1e-13)


def test_a_damaged_file_gives_a_valid_model_or_a_line_number():
    rng = np.random.default_rng(0)
    junk = [
        ":",
        "*",
        "",
        "T",
        "start",
        "include",
        "uniform",
        "reset",
        "identity",
        "-1",
        "1e999",
        "nan",
        "99",
        "\0",
    ]
    refused = 0
    for _ in range(200):
        words = random_file(rng)[0].replace(":", " : ").split()
        words[rng.integers(len(words))] = junk[rng.integers(len(junk))]
        try:
            model = parse("\n".join(words))
        except UsageError as error:
            refused += 1
            assert str(error).startswith("m.POMDP, line ")
        else:
            assert np.allclose(model.transition.sum(-1), 1) and np.isfinite(model.reward).all()
    assert 100 < refused < 200


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("", [1 / 3] * 3),
        ("start: Uniform", [1 / 3] * 3),
        ("start: b", [0, 1, 0]),
        ("start: 2", [0, 0, 1]),
        ("start: 0 1 0", [0, 1, 0]),
        ("start: 0.33 0.33 0.33", [1 / 3] * 3),
        ("start: .25 7.5e-1 0.", [0.25, 0.75, 0]),
        ("start include: a 2", [0.5, 0, 0.5]),
        ("START EXCLUDE : a", [0, 0.5, 0.5]),
    ],
)
def test_start_forms_and_reset(start, expected):
    model = parse(f"{HEAD}{start}\n{BODY}T: go : b reset")
    assert model.start == pytest.approx(expected)
    assert model.transition[0, 1] == pytest.approx(expected)


@pytest.mark.parametrize("start", ["0", "1", "1.0"])
def test_the_start_of_a_single_state(start):
    assert parse(f"{sized(1, 1, 1)}start: {start}\n{BODY}").start.tolist() == [1]


def test_names_may_be_spelled_like_keywords():
    model = parse(f"{sized('start T R', 'O', 'states é')}start: R\n{BODY}R: O : T : T : é 4")
    assert (model.state_names, model.observation_names) == (("start", "T", "R"), ("states", "é"))
    assert model.start.tolist() == [0, 0, 1] and model.reward[:, 0].tolist() == [0, 2, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: missing 'discount:'"),
        ("My model\n" + HEAD, "line 1: found 'My' where a statement should begin"),
        (HEAD.replace("values: reward", "") + BODY, "line 6: missing 'values:'"),
        (HEAD.replace("0.9", "1.1"), "line 1: the discount .* between 0 and 1"),
        (HEAD.replace("0.9", "0,9"), "line 1: .*with a point"),
        (HEAD.replace("reward", "profit"), "line 2: .*'reward' or 'cost'"),
        (HEAD.replace("a b c", "a b a"), "line 3: .*'a' twice"),
        (HEAD.replace("a b c", "a, b, c"), "line 3: .*spaces separate names"),
        (HEAD.replace("a b c", "0"), "line 3: 0 states"),
        (HEAD + "states: 3", "line 6: .*already given on line 3"),
        (HEAD + "start: 0.5 0.2 0.2", "line 6: .*sum to 0.9"),
        (HEAD + "start: 0.5 0.5\n" + BODY, "line 6: 'start:' needs 3 numbers"),
        (HEAD + "start: a b\n" + BODY, "line 6: .*start include"),
        (HEAD + "start exclude: a b c\n" + BODY, "line 6: .*no state"),
        (HEAD + BODY + "start: a", "line 8: .*before the first"),
        (HEAD + BODY + "T go identity", "line 8: expected ':'"),
        (HEAD + BODY + "T: stey identity", "line 8: .*actions.*Did you mean 'stay'"),
        (HEAD + BODY + "T: go : 3 uniform", "line 8: .*states are 0 to 2"),
        (HEAD + BODY + "T: go : a -0.5 1 0.5", "line 8: .*'-0.5'.*between 0 and 1"),
        (HEAD + BODY + "T: go : a 1 0 0 0", "line 8: .*one number more"),
        (HEAD + BODY + "T: go\n1 0 0\n0 1 0\n0 0", "line 11: row 3 of 3 .*end of the file after 2"),
        (HEAD + BODY + "T: go\n1 0 0\n0 0.9 0\n0 0 1", "line 10: the row 'T: go : b'.*sums to 0.9"),
        (HEAD + BODY + "T: go : a : b 0.5\n", "line 8: .*sums to 1.5"),
        (HEAD + "T: * identity", "line 6: .*without setting the row 'O: go : a'"),
        (HEAD + BODY + "R: go : a : b 1 1_0", "line 8: .*needs 2 numbers.*'1_0' after 1"),
        (HEAD + BODY + "R: go : a : b 1\n1e", "line 9: .*needs 2 numbers.*'1e' after 1"),
        (HEAD + BODY + "R: go 1", "line 8: 'R:' needs an action and a state"),
        (HEAD + BODY + "R: go : a : * : * nan", "line 8: .*needs a number"),
        (HEAD + BODY + "R: go : a : * : * 1e999", "line 8: .*finite"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_wrong_file_gets_its_line_and_the_cause(text, message, newline):
    with pytest.raises(UsageError, match=message):
        parse(text.replace("\n", newline))


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "sizes", [(10**12, 2, 2), (16000, 2, 2), (2000, 70, 2), (1000, 10, 30000), ("9" * 5000, 1, 1)]
)
def test_a_declared_size_past_the_limit_allocates_nothing(sizes):
    def refuse():
        with pytest.raises(UsageError, match=r"line [234]: .*(limit|takes a count)"):
            parse(sized(*sizes) + BODY)

    assert peak_bytes(refuse) < 1e6


def test_the_four_index_reward_table_is_never_built():
    states = 300
    rewards = "".join(f"R: * : {s} : * : {s} {states * s}\n" for s in range(0, states, 10))
    text = f"{sized(states, 2, states)}T: * uniform O: * uniform\n{rewards}"
    assert peak_bytes(lambda: parse(text)) < 2 * states**3 * 8 / 20
    assert parse(text).reward[:, 1] == pytest.approx([s * (s % 10 == 0) for s in range(states)])


def test_too_many_reward_terms_are_refused(monkeypatch):
    text = HEAD + "T: * uniform O: * uniform R: * : a : * : x 1"
    monkeypatch.setattr(parser, "MAX_REWARD_TERMS", 2 * 3 * 2)
    assert parse(text).reward[0].tolist() == pytest.approx([0.5, 0.5])
    with pytest.raises(UsageError, match="limit of 12 terms"):
        parse(text + " R: * : b : * : x 1")


def test_a_repeated_wildcard_is_written_once():
    with mock.patch.object(parser, "fill", wraps=parser.fill) as fill:
        model = parse(HEAD + "T: * uniform T: * : a 0 1 0\n" * 500 + BODY)
    assert [len(call.args[0]) for call in fill.call_args_list] == [2, 1]
    assert model.transition[0].tolist() == np.eye(3).tolist()
