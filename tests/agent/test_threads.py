import pytest
import torch

from agent.presets import make_config
from agent.threads import Team, default_threads, team, using_threads
from envs.layout import Layout


@pytest.mark.parametrize(
    ("settings", "threads"),
    [({"hidden_size": 32}, 1), ({}, 2), ({"seeds": 5}, 5), ({"hidden_size": 512}, 16), ({"seeds": 100}, 64)],
)
def test_a_large_machine_gets_as_many_threads_as_the_work_feeds(monkeypatch, settings, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    assert default_threads(make_config({"env": "CartPole-v1", **settings}), Layout(4, (2,))) == threads


def test_the_team_works_alone_only_while_that_is_faster():
    pair = Team()
    pair.reset(2)

    def share_alone(together_seconds, cpu_seconds):
        alone = 0
        for _ in range(1000):
            alone += pair.alone
            pair.note(*((1.0, 1.0) if pair.alone else (together_seconds, cpu_seconds)))
        return alone / 1000

    assert share_alone(0.6, 1.2) == 0  # a quiet machine
    assert share_alone(3.0, 3.0) > 0.97  # another run takes the cores
    assert share_alone(0.6, 1.2) < 0.1  # and ends
    assert share_alone(0.8, 1.0) < 0.15  # one thread is often idle, but still helps


@pytest.mark.parametrize(("kernels_only", "torchs"), [(True, 1), (False, 3)])
def test_threads_are_handed_back(kernels_only, torchs):
    with using_threads(3, kernels_only):
        assert (team.threads(), torch.get_num_threads()) == (3, torchs)
    assert (team.threads(), torch.get_num_threads()) == (1, 1)
