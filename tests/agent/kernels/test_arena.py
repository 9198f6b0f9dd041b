import pytest
import torch

from lambda_discrepancy.agent.kernels.cpu import chain
from lambda_discrepancy.agent.kernels.replay.recording import Launch
from lambda_discrepancy.agent.kernels.replay.replay import Replay
from lambda_discrepancy.agent.kernels.replay.results import Result
from tests.support import CPU


def test_a_result_takes_the_place_of_an_equal_one_only_after_its_last_use():
    # The third was recorded at the address that the first had left.
    a, b, c, small = (
        Result(*each, lambda: None, 0) for each in [(1000, 200), (2000, 200), (1000, 200), (4000, 16)]
    )
    kept = Result(5000, 200, lambda: "a storage", 0)
    uses = [
        {1000: a, 5000: kept, 7: None},
        {2000: b, 1008: a},
        {4000: small, 2000: b},
        {1004: c, 2000: b, 4000: small},
    ]
    launches = [Launch(0, 1, 1, 0, tuple(each), results=tuple(each.values())) for each in uses]
    found = chain.arena_for(launches, members=2, parts=2)
    # Each takes whole cache lines: two for a half of 200 bytes.
    assert [each.arguments for each in found.launches] == [(0, 5000, 7), (128, 8), (256, 128), (4, 128, 256)]
    assert found.shares[:, :3].tolist() == [[100, 0, 0], [100, 100, 0], [8, 100, 0], [100, 100, 8]]
    assert found.size == 320


@pytest.mark.parametrize(("cells", "replayed"), [(1000, True), (1001, False)])
def test_the_limit_is_on_what_one_member_needs_at_once(cells, replayed, monkeypatch, capsys):
    monkeypatch.setattr(chain, "MOST_BYTES_EACH", 2 * 4 * 1000)

    def twenty_more(x):
        for _ in range(20):
            x = x + 1
        return x

    replay = Replay("sum", twenty_more, [], 50, CPU)
    for start in (0.0, 5.0):
        assert replay(torch.full((50, cells), start)).unique().tolist() == [start + 20]
    assert bool(replay.recordings) == replayed and not capsys.readouterr().err
