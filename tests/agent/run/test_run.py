"""Run folders, logs and failures, through the Python interface."""

import io
import json

import gymnasium as gym
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lambda_discrepancy as ld
from lambda_discrepancy.agent.algorithm.trainer import Report
from lambda_discrepancy.agent.run import folders
from lambda_discrepancy.agent.run.checkpoint import Checkpoint
from lambda_discrepancy.agent.run.metrics import Metrics
from lambda_discrepancy.envs.errors import EnvError, RunError, UsageError
from lambda_discrepancy.envs.suites import known_names
from tests.support import RAW, curves, newest, train, trainer_for
from tests.toys import SPACES, toy


def test_each_member_logs_the_designs_tags(tmp_path):
    result = train(toy("Counter"), tmp_path, seed=3, seeds=2, lr=(0.1, 0.2), gamma=0.5)
    assert list(result.returns.items()) == [
        (f"lr={lr},seed={seed}", 3) for lr in (0.1, 0.2) for seed in (3, 4)
    ]
    logged = curves(tmp_path / "lr=0.2,seed=3")
    assert logged["episode/return"] == logged["episode/length"] == [(32, 3), (64, 3)]
    assert logged["episode/discounted_return"] == [(32, 1.75), (64, 1.75)]
    assert set(logged) >= {
        *("discrepancy/mean_squared", "perf/steps_per_second"),
        *(f"policy/{name}" for name in ("loss", "entropy", "kl", "clip_fraction")),
        *(f"value/head_{head}_{name}" for head in (0, 1) for name in ("mean", "loss")),
    }
    reader = EventAccumulator(str(tmp_path / "lr=0.2,seed=3")).Reload()
    settings = reader.Tensors("settings/text_summary")[0].tensor_proto.string_val[0].decode()
    assert "lr: 0.2\n" in settings and all(line.startswith("    ") for line in settings.splitlines())
    assert json.loads((tmp_path / "config.json").read_text())["gamma"] == 0.5


def test_every_episode_counts_once_and_an_empty_window_logs_none():
    trainer = trainer_for(toy("Counter"))
    metrics, statistics = Metrics(trainer), {"policy/loss": torch.zeros(1)}
    metrics.add(Report(torch.tensor([[3.0, 0, 0, 3]]), statistics))
    metrics.add(Report(torch.tensor([[1.0, 8, 8, 5]]), statistics))
    assert metrics.close_point()[0]["episode/return"] == 2
    metrics.add(Report(torch.zeros(1, 4), statistics))
    assert "episode/return" not in metrics.close_point()[0]


def test_best_weights_are_each_members_own_and_not_those_of_a_biased_start():
    trainer = trainer_for(toy("Counter"), seeds=2)
    metrics = Metrics(trainer)
    for update, returns in enumerate([(9, 9), (5, 2), (3, 4)], 1):
        trainer.updates = update
        trainer.optimizer.weights.fill_(update)
        covered = 10 if update == 1 else 32  # at first, only the shortest episodes have ended
        episodes = torch.tensor([[100.0, 100 * value, 0, covered] for value in returns])
        metrics.add(Report(episodes, {"policy/loss": torch.zeros(2)}))
        metrics.close_point()
    assert metrics.best["core.weight"][:, 0, 0].tolist() == [2, 3]
    assert metrics.best_steps.tolist() == [64, 96]


@pytest.mark.parametrize("kind", SPACES)
def test_every_usual_space_trains_evaluates_and_acts(tmp_path, kind, capsys):
    train(toy("Anything"), tmp_path, env_kwargs={"kind": kind}, seeds=2, total_steps=32)
    assert ("observation['mission'] is text" in capsys.readouterr().err) == (kind == "nested")
    assert ld.evaluate(tmp_path, episodes=2, trust_env=True)["mean_return"] == 3
    observations, actions = SPACES[kind]
    assert actions.contains(ld.load_policy(tmp_path, member=1).act(observations.sample()))


def test_every_popgym_id_and_minigrid_memory_train_and_evaluate(tmp_path):
    pytest.importorskip("popgym")
    pytest.importorskip("minigrid")
    names = [name for name in known_names() if name.startswith("popgym-")]
    assert len(names) == 42
    for name in [*names, "MiniGrid-MemoryS7-v0"]:
        train(name, tmp_path / name, total_steps=8, num_envs=1, epochs=1, minibatches=1, kernels="reference")
        assert 1 <= ld.evaluate(tmp_path / name, episodes=1, max_steps=5)["mean_length"] <= 5


def test_memory_is_learnt_and_is_what_earns_the_return(tmp_path):
    settings = {"total_steps": 10_000, "num_envs": 16, "rollout_steps": 16, "hidden_size": 16, "lr": 0.01}
    for name in ("ld", "memoryless"):
        train(toy("Cue"), tmp_path / name, agent=name, **settings)

    def score(name, **options):
        return ld.evaluate(tmp_path / name, episodes=200, trust_env=True, **options)["mean_return"]

    assert score("ld") > 0.9
    assert abs(score("ld", memory=False)) < 0.25
    assert abs(score("memoryless")) < 0.25


def test_box_actions_are_learnt(tmp_path):
    train(toy("Aim"), tmp_path, total_steps=4000, rollout_steps=32, lr=0.01)
    # The best constant action is 1.5 away on average.
    assert ld.evaluate(tmp_path, greedy=True, trust_env=True)["mean_return"] > -0.6


def test_a_run_never_overwrites_a_folder_or_shares_one(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UsageError, match="not empty"):
        train("tmaze_2", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    train("tmaze_2", tmp_path / "run")
    with folders.locked(tmp_path / "run"), pytest.raises(UsageError, match="another process"):
        ld.resume(tmp_path / "run", total_steps=96)


def test_default_folders_differ_and_stay_under_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (train(toy("Counter"), None, total_steps=1).folder for _ in range(2))
    assert first != second and first.parent.name == second.parent.name == "runs"
    assert first.name.startswith("toys.py_Counter_ld_")


def test_an_environments_failure_leaves_a_finite_checkpoint_of_the_last_update(tmp_path):
    with pytest.raises(EnvError, match=r"step 50: observation\['position'\] contains NaN"):
        train(toy("Faulty"), tmp_path, env_kwargs={"fault": "nan", "at": 50}, total_steps=10_000)
    assert newest(tmp_path).steps == [6 * 32]
    assert all(tensor.isfinite().all() for tensor in newest(tmp_path).network.values())


def test_divergence_is_reported_and_ends_the_run_only_if_no_member_is_left(tmp_path, capsys):
    result = train("tmaze_2", tmp_path / "one", lr=(1e30, 1e-3))
    assert result.finished and result.diverged == ("lr=1e+30,seed=0",)
    assert "lr=1e+30,seed=0 diverged" in capsys.readouterr().err
    assert Checkpoint.load(tmp_path / "one/best.pt").network["core.weight"].abs().max() < 10
    members = ld.evaluate(tmp_path / "one", episodes=1, max_steps=2)["members"]
    assert [member["diverged"] for member in members] == [True, False]
    with pytest.raises(RunError, match="lower --lr"):
        train("tmaze_2", tmp_path / "all", lr=1e30, total_steps=10**9)


@pytest.mark.parametrize(
    ("settings", "flag"),
    [
        ({"hidden_size": 10**6}, "--hidden-size"),
        ({"num_envs": 10**11}, "--num-envs"),
        ({"seeds": 10**12}, "--seeds"),
    ],
)
def test_a_run_that_cannot_fit_is_refused_with_the_estimate(tmp_path, settings, flag):
    with pytest.raises(UsageError, match=f"needs about [0-9,.]+ GB.*Lower {flag}"):
        train("CartPole-v1", tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_an_id_registered_by_the_caller_reaches_the_workers(tmp_path):
    gym.register("CallersCounter-v0", "tests.toys:Counter", kwargs={"length": 4})
    assert train("CallersCounter-v0", tmp_path, workers=2, **RAW).returns == {"seed=0": 4}


def test_a_closed_standard_error_does_not_end_the_run(tmp_path, monkeypatch):
    class Closed(io.StringIO):
        def write(self, text):
            raise BrokenPipeError

    monkeypatch.setattr("sys.stderr", Closed())
    assert train("tmaze_2", tmp_path, quiet=False).finished


def test_a_tasks_gymnasium_id_is_the_task(tmp_path):
    train("ParityCheck-v0", tmp_path)
    assert (newest(tmp_path).config.env, newest(tmp_path).config.gamma) == ("parity_check", 0.9)
    assert ld.resume(tmp_path, quiet=True, env="ParityCheck-v0").finished
