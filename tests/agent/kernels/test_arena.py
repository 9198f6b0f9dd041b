from agent.kernels.cpu.arena import arena_for
from agent.kernels.replay.recording import Launch


def test_a_result_takes_the_place_of_an_equal_one_only_after_its_last_use():
    a, b, c, small, kept = 10_000, 20_000, 30_000, 40_000, 50_000
    uses = [(a, kept, 7), (b, a + 8), (small, b), (c + 4, b, small)]
    passing = {a: 200, b: 200, c: 200, small: 16}
    arena = arena_for([Launch(0, 1, 1, 0, each) for each in uses], passing, parts=2)
    # Each takes whole cache lines: two for a half of 200 bytes.
    assert [each.arguments for each in arena.launches] == [(0, kept, 7), (128, 8), (256, 128), (4, 128, 256)]
    assert arena.shares[:, :3].tolist() == [[100, 0, 0], [100, 100, 0], [8, 100, 0], [100, 100, 8]]
    assert arena.size == 320
