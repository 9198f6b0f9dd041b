"""`--vary`: what it plans, what it refuses, and what its settings are called."""

import pytest

import lambda_discrepancy as ld
from lambda_discrepancy.agent.cli import train
from lambda_discrepancy.agent.settings.config import Config
from lambda_discrepancy.agent.settings.files import read_settings
from lambda_discrepancy.agent.settings.variation import read_axes
from lambda_discrepancy.agent.study import groups, means, plan
from lambda_discrepancy.agent.study.jobs import load_jobs
from tests.agent.study.support import call
from tests.support import SMALL, newest
from tests.toys import Counter


def grown(jobs, *vary, **flags):
    """The jobs that a command adds."""
    arms, before = plan.make_arms({}, {"env": "parity_check", "vary": vary} | flags, jobs), len(jobs)
    for arm, block in plan.missing(arms, jobs):
        jobs = plan.add_jobs(jobs, arm, block, 99, 1)
    return jobs[before:]


def curves_of(jobs, folder):
    return [mean.run.name for mean in means.Means(folder, jobs).means]


@pytest.mark.parametrize(
    ("word", "axes"),
    [
        ("hidden-size=32,1e2", {"hidden_size": [32, 100]}),
        ("shortcut=on,false", {"shortcut": [True, False]}),
        ("traces=none,1,[.5,1]", {"traces": [(), (1.0,), (0.5, 1.0)]}),
        (
            'wrap=delay:1,[delay:2,stack:2],"keep:0,2"',
            {"wrap": [("delay:1",), ("delay:2", "stack:2"), ("keep:0,2",)]},
        ),
        ("env-kwargs.a=(3,4),a b/c,f(1,2)", {"env_kwargs.a": [[3, 4], "a b/c", "f(1,2)"]}),
        ("target-kl=none,0.1", {"target_kl": [None, 0.1]}),
        ("env-kwargs.a-b=on,True,2,[1,2]", {"env_kwargs.a-b": ["on", True, 2, [1, 2]]}),
    ],
)
def test_values_are_read_by_their_settings_type(word, axes):
    assert read_axes([word]) == axes


def test_what_members_can_share_is_one_population_and_an_agent_keeps_its_kind():
    jobs = grown([], "core=gru,lstm", "lr=0.1,0.2", agent=["ld", "memoryless"], seeds=2)
    assert [(job.name, job.config.core, job.config.population) for job in jobs] == [
        ("parity_check/ld,core=gru,seeds=0-1", "gru", 4),
        ("parity_check/ld,core=lstm,seeds=0-1", "lstm", 4),
        ("parity_check/memoryless,seeds=0-1", "dense", 4),
    ]


@pytest.mark.parametrize(
    "word",
    [
        "target-kl=none,0.1,0.2",
        "lambdas=[0,1],[0,0.5,1]",
        "preset=none,paper",
        "total-steps=1e3,1e7",
        "wrap=none,delay:1",
        "env-kwargs.max_steps=5,6",
    ],
)
def test_values_added_one_by_one_are_trained_once_and_as_if_given_together(word):
    ((name, values),) = read_axes([word]).items()
    jobs = []
    for count in range(len(values), 0, -1):
        jobs += grown(jobs, vary={name: values[count - 1 :]})
    together = grown([], word)
    assert sum(job.config.population for job in jobs) == len(values)
    assert not grown(jobs, word) and not grown(together, word)
    assert together[0].config == jobs[-1].config


def test_a_plain_study_gains_axes_and_its_curves_are_renamed(tmp_path):
    jobs = grown([], core="gru", hidden_size=4)
    jobs += grown(jobs, "core=gru,lstm", hidden_size=4)
    jobs += grown(jobs, "hidden-size=4,8", core="gru")
    assert curves_of(jobs, tmp_path) == [
        "ld,hidden_size=4,core=gru",
        "ld,hidden_size=4,core=lstm",
        "ld,hidden_size=8,core=gru",
    ]
    assert not grown(jobs, core="lstm", hidden_size=4)
    with pytest.raises(ld.UsageError, match="--epochs 77 contradicts"):
        grown(jobs, "core=gru,lru", hidden_size=4, epochs=77)


def test_a_mazes_length_is_an_option_and_text_stays_inside_the_folder(tmp_path):
    jobs = grown([], "env-kwargs.length=3,4", env="tmaze_10")
    assert [(job.source.name, job.source.kwargs) for job in jobs] == [("tmaze_3", {}), ("tmaze_4", {})]
    jobs = grown([], "env-kwargs.map=../a/x,../b/x")
    assert curves_of(jobs, tmp_path) == ["ld,env_kwargs.map=.._a_x", "ld,env_kwargs.map=.._b_x"]
    assert curves_of(grown([], "env-kwargs.unit=km/h,m/s"), tmp_path)[0] == "ld,env_kwargs.unit=km_h"
    assert [job.name.count("/") for job in jobs] == [1, 1]


@pytest.mark.parametrize(
    ("flags", "labels"),
    [
        ({"vary": "window=0,4", "agent": "memoryless"}, ["memoryless window=0", "memoryless window=4"]),
        ({"vary": "preset=none,paper"}, ["ld", "ld preset=paper"]),
        ({"vary": "init-from=/a/x.pt,/b/x.pt"}, ["ld init_from=/a/x.pt", "ld init_from=/b/x.pt"]),
    ],
)
def test_a_label_says_what_differs(flags, labels):
    arms = plan.make_arms({}, {"env": "parity_check"} | flags)
    assert (
        list(groups._labels([groups.Group(arm.config, arm.source, 10**9, arm.source) for arm in arms]))
        == labels
    )


def test_a_study_of_widths_and_options_trains_grows_and_is_compared(tmp_path):
    flags = {name: value for name, value in SMALL.items() if name != "hidden_size"}
    flags |= {"total_steps": 32, "device": "cpu", "kernels": "reference", "jobs": 1, "run_dir": tmp_path}
    for widths in ([2], [2, 3]):
        ld.study(Counter, vary={"hidden_size": widths, "env_kwargs.length": [2, 5]}, **flags)
    assert [newest(tmp_path / job.name).config.hidden_size for job in load_jobs(tmp_path)] == [2, 2, 3, 3]
    settings = ld.evaluate(tmp_path, env=Counter, episodes=1)["settings"]
    assert {(each["env"], each["label"]): each["mean"] for each in settings} == {
        (f'<Counter> {{"length": {length}}}', f"ld hidden_size={width}"): length
        for length in (2, 5)
        for width in (2, 3)
    }
    assert (tmp_path / "mean/ld,hidden_size=3,env_kwargs.length=5").is_dir()
    assert ld.load_policy(tmp_path, "hidden_size=3,env_kwargs.length=5")


def test_a_printed_config_and_a_table_in_a_file_give_the_same_study(tmp_path, capsys):
    words = ["core=gru,lstm", "env-kwargs.max_steps=5,6"]
    assert call(train, "--env", "parity_check", "--vary", *words, "--print-config") == 0
    (tmp_path / "a.toml").write_text(capsys.readouterr().out)
    table = 'env = "parity_check"\n[vary]\ncore = ["gru", "lstm"]\nenv_kwargs.max_steps = [5, 6]'
    (tmp_path / "b.toml").write_text(table)
    wanted = [
        Config(env="parity_check", core=core, env_kwargs={"max_steps": steps})
        for core in ("gru", "lstm")
        for steps in (5, 6)
    ]
    for name in ("a.toml", "b.toml"):
        file = read_settings(tmp_path / name)
        assert [arm.config for arm in plan.make_arms(file, {})] == wanted
        assert [arm.config for arm in plan.make_arms(file, {"core": "lstm"})] == wanted[2:]
        assert [arm.config for arm in plan.make_arms(file, {"vary": ["core=lstm"]})] == wanted[2:]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("hiden-size=2,3", "Did you mean 'hidden_size'"),
        ("core", "NAME=A,B"),
        ("core=gru,lsmt", "not 'lsmt'"),
        ("core=gru,absent.py:Core", "absent.py"),
        ("window=1,1.0", "different values"),
        ("window=1,2 window=3", "twice"),
        ("window=1,2 --window 3", "both given and varied"),
        ("seed=1,2", "--seeds"),
        ("threads=1,2", "does not change what is learnt"),
        ("env-kwargs.size=1,2", "no option 'size'"),
        ("wrap=none,blur", "blur"),
        ("window=1,2 --resume study", "repeat its first command"),
    ],
)
def test_a_mistake_gets_one_line_before_any_work(arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert call(train, "--env", "parity_check", "--total-steps", 1, "--vary", *arguments.split()) == 2
    error = capsys.readouterr().err
    assert cause in error and error.count("\n") == 1 and not list(tmp_path.iterdir())
