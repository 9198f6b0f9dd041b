"""Starting from a stored run's weights."""

import shutil
from functools import partial

import pytest
import torch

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


def test_members_start_from_their_counterparts_with_a_new_optimiser(source, tmp_path):
    train(partial(Counter, 9), tmp_path, init_from=source, seed=1, lr=[0.1, 0.01], gamma=0.5)
    wanted = {name: tensor[[3, 1]] for name, tensor in newest(source).network.items()}
    assert wanted["observed.count"].min() >= 32
    torch.testing.assert_close(first(tmp_path).network, wanted, rtol=0, atol=0)
    assert not first(tmp_path).training["trainer"]["optimizer"]["first_moment"].any()


def test_a_single_member_starts_all_and_resuming_does_not_need_it(tmp_path):
    alone = train(Counter, tmp_path / "alone").folder
    wanted = {name: tensor[[0, 0]] for name, tensor in newest(alone).network.items()}
    run = train(Counter, tmp_path / "run", init_from=alone / "best.pt", seed=7, seeds=2).folder
    torch.testing.assert_close(first(run).network, wanted, rtol=0, atol=0)
    shutil.rmtree(alone)
    assert ld.resume(run, env=Counter, total_steps=64).finished


def test_a_run_of_the_first_release_starts_a_longer_maze(tmp_path):
    stored = newest(ROOT / "tests/fixtures/format_1")
    size = stored.config.hidden_size
    train("tmaze_2", tmp_path, init_from=ROOT / "tests/fixtures/format_1", seeds=2, hidden_size=size)
    torch.testing.assert_close(first(tmp_path).network, stored.network, rtol=0, atol=0)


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
