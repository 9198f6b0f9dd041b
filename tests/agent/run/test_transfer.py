"""Starting from a stored run's weights."""

import shutil
from dataclasses import replace
from functools import partial

import pytest
import torch
from gymnasium.wrappers import TransformReward

import lambda_discrepancy as ld
from lambda_discrepancy.agent.run.checkpoint import Checkpoint
from lambda_discrepancy.agent.run.folders import checkpoint_path
from tests.support import ROOT, newest, train
from tests.toys import Counter, Cue

train = partial(train, kernels="reference", total_steps=32)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return train(Counter, tmp_path_factory.mktemp("source"), seeds=2, lr=[0.01, 0.1]).folder


def first(folder):
    return Checkpoint.load(checkpoint_path(folder, 0))


def assert_same_weights(*networks):
    fresh = ("reward_scale", "reward_offset", "observed_rewards")
    kept = [{name: each[name] for name in each if not name.startswith(fresh)} for each in networks]
    torch.testing.assert_close(*kept, rtol=0, atol=0)


def test_members_start_from_their_counterparts_with_a_new_optimiser(source, tmp_path):
    train(partial(Counter, 9), tmp_path, init_from=source, seed=1, lr=[0.1, 0.01], gamma=0.5)
    wanted = {name: tensor[[3, 1]] for name, tensor in newest(source).network.items()}
    assert wanted["observed.count"].min() >= 32
    assert_same_weights(first(tmp_path).network, wanted)
    assert not first(tmp_path).training["trainer"]["optimizer"]["first_moment"].any()


def test_a_single_member_starts_all_and_resuming_does_not_need_it(tmp_path):
    alone = train(Counter, tmp_path / "alone").folder
    wanted = {name: tensor[[0, 0]] for name, tensor in newest(alone).network.items()}
    run = train(Counter, tmp_path / "run", init_from=alone / "best.pt", seed=7, seeds=2).folder
    assert_same_weights(first(run).network, wanted)
    shutil.rmtree(alone)
    assert ld.resume(run, env=Counter, total_steps=64).finished


@pytest.mark.parametrize("name", ["format_1", "release_2/pendulum", "release_2/minigrid"])
def test_a_run_of_an_earlier_release_gives_the_network_that_the_command_leaves_open(name, tmp_path):
    stored = newest(source := ROOT / "tests/fixtures" / name)
    given = {key: getattr(stored.config, key) for key in ("agent", "wrap", "seeds", "hidden_size")}
    train(stored.config.env, tmp_path, init_from=source, **given)
    assert_same_weights(first(tmp_path).network, stored.network)
    assert first(tmp_path).config.raw_history and not first(tmp_path).config.normalize_images
    assert first(tmp_path).spaces[0] == stored.spaces[0] or not stored.layout.images


def test_the_agent_and_a_users_own_parts_are_not_taken_from_the_source(source, tmp_path):
    stored = newest(source)
    config = replace(stored.config, core="planted.py:Core", heads=1, window=3)
    replace(stored, config=config).save(tmp_path / "a.pt")
    with pytest.raises(
        ld.UsageError, match=r"has --core planted.py:Core \(here gru\), --heads 1 \(here 2\)\."
    ):
        train(Counter, tmp_path / "run", init_from=tmp_path / "a.pt")


def test_rewards_are_scaled_for_the_new_task(tmp_path):
    def paying(pay):
        return lambda: TransformReward(Counter(), lambda reward: pay * reward)

    source = train(paying(1000), tmp_path / "source").folder
    warm, cold = train(paying(1), tmp_path / "warm", init_from=source), train(paying(1), tmp_path / "cold")
    large, warm, cold = (
        newest(run).network["reward_scale.variance"] for run in (source, warm.folder, cold.folder)
    )
    assert warm == cold == pytest.approx(large.item() / 1e6, rel=0.01)


def test_other_wrappers_or_options_with_the_same_sizes_are_said(tmp_path, capsys):
    source = train("CartPole-v1", tmp_path / "a", wrap="positions").folder
    train("CartPole-v1", tmp_path / "b", wrap="positions", init_from=source)
    assert "note: " not in capsys.readouterr().err
    train(
        "CartPole-v1",
        tmp_path / "c",
        wrap="velocities",
        env_kwargs={"sutton_barto_reward": True},
        init_from=source,
    )
    assert (
        "(here {'sutton_barto_reward': True}), --wrap positions (here velocities)" in capsys.readouterr().err
    )


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (
            Counter,
            {"hidden_size": 4, "core": "lstm"},
            r"--hidden-size 8 \(here 4\), --core gru \(here lstm\)",
        ),
        (Counter, {"scale_rewards": False}, r"--scale-rewards on \(here off\)"),
        (Cue, {}, r"needs the spaces .* Gone: .*numbers .* New: .*4 categories"),
        (Counter, {"seeds": 3, "lr": 0.1}, r"none for seed=2\. Choose among its values of --lr, --seed"),
    ],
)
def test_a_mismatch_is_named_before_any_work(env, settings, message, source, tmp_path):
    with pytest.raises(ld.UsageError, match=message):
        train(env, tmp_path / "run", init_from=source, **settings)
    assert not (tmp_path / "run").exists()


def test_a_damaged_file_gets_one_line(source, tmp_path):
    (tmp_path / "cut.pt").write_bytes((source / "best.pt").read_bytes()[:500])
    with pytest.raises(ld.UsageError) as raised:
        train(Counter, tmp_path / "run", init_from=tmp_path / "cut.pt")
    assert str(raised.value) == f"{tmp_path / 'cut.pt'} is cut off, damaged or not a checkpoint."
