import numpy as np
import pytest

from benchmarks.practical_tasks import POLICIES, Inventory, Servers, play


@pytest.mark.parametrize("task", POLICIES)
def test_a_hand_written_policy_beats_chance_and_repeats_itself(task):
    policy = POLICIES[task]()
    returns = play(task(), policy, 3)
    assert (returns > play(task(), None, 3)).all()
    assert play(task(), policy, 1)[0] == returns[0]


def test_an_order_arrives_five_days_later():
    def stocks(order):
        env = Inventory()
        env.reset(seed=0)
        env.stock = 45
        return np.array([env.step(action)[0][0] for action in [order, 0, 0, 0, 0, 0]])

    assert (stocks(9) - stocks(0)).tolist() == [0, 0, 0, 0, 0, 9]


def test_servers_never_end():
    env = Servers()
    env.reset(seed=0)
    assert not any(any(env.step(1)[2:4]) for _ in range(2000))
