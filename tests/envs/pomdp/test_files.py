from pathlib import Path

import numpy as np
import pytest

from lambda_discrepancy.envs.errors import UsageError
from lambda_discrepancy.envs.pomdp import MAX_FILE_BYTES, is_pomdp_path, parse_pomdp, read_pomdp, read_text
from tests.envs.pomdp.shared_files import EXAMPLES, EXPECTED, FOLDER, REGULAR, close_to, needs_files

CLEAN = "# Café, naïve\n" + (EXAMPLES / "machine.POMDP").read_text()


@pytest.mark.parametrize("name", REGULAR)
def test_public_files_read_to_their_figures(name):
    model, expected = read_pomdp(FOLDER / name), EXPECTED[name]
    assert model.observation.shape == (expected["actions"], expected["states"], expected["observations"])
    assert model.discount == expected["discount"]
    present, value = model.start, 0
    for step in range(20):
        value += model.discount**step * present @ model.reward.mean(1)
        present = present @ model.transition.mean(0)
    assert value == close_to(expected["uniform_value_20_steps"])
    first = np.einsum("s,ast,ato->ao", model.start, model.transition, model.observation)
    assert (first**2).sum() == close_to(expected["first_obs_sum_sq"])


@needs_files
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("light_maze.POMDP", "line 10: .*start include:"),
        ("paint.POMDP", "line 79: .*TERM.* sums to 2.* 3 rows"),
    ],
)
def test_irregular_files_name_the_line_and_the_cause(name, message):
    with pytest.raises(UsageError, match=message):
        read_pomdp(FOLDER / name)


def test_the_examples_say_what_their_comments_say():
    tiger, signpost, machine = (read_pomdp(EXAMPLES / f"{n}.POMDP") for n in ("tiger", "signpost", "machine"))
    assert tiger.reward.tolist() == [[-1, -100, 10], [-1, 10, -100], [0, 0, 0]]
    assert tiger.absorbing.tolist() == [False, False, True]
    assert signpost.start.tolist() == [0.5, 0.5, 0, 0, 0]
    assert machine.reward.tolist() == [[0, -3], [-1, -3], [-5, -3]]
    assert machine.transition[1].tolist() == [[1, 0, 0]] * 3


SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "byte-order mark": CLEAN[CLEAN.index("discount") :].encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "tabs": CLEAN.replace(" ", "\t").encode(),
    "no-break spaces": CLEAN.replace(" ", "\xa0").encode(),
    "upper case": CLEAN.upper().encode(),
    "lower case": CLEAN.lower().encode(),
    "no final newline": CLEAN.rstrip().encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, form):
    (path := tmp_path / "my model.pomdp").write_bytes(SAVED[form])
    model, clean = read_pomdp(path), parse_pomdp(CLEAN, "clean")
    for table in ("start", "transition", "observation", "reward", "discount"):
        assert np.array_equal(getattr(model, table), getattr(clean, table))


def test_unreadable_paths(tmp_path):
    with pytest.raises(UsageError, match="No such file"):
        read_text(tmp_path / "absent.POMDP")
    with pytest.raises(UsageError, match="directory"):
        read_text(tmp_path)


def test_an_oversized_file_is_refused(tmp_path):
    with (path := tmp_path / "large.POMDP").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(UsageError, match="256 MiB"):
        read_text(path)


def test_which_names_are_paths():
    assert [is_pomdp_path(n) for n in ("a.POMDP", Path("b/a.pomdp"), "pomdp", "a.pomdpx")] == [1, 1, 0, 0]
