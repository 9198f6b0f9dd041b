"""The actor's predictions of what each action brings."""

from torch import tensor
from torch.testing import assert_close

from lambda_discrepancy.agent.models.lookahead import Lookahead, Shape
from lambda_discrepancy.envs.layout import Layout
from tests.agent.models.test_history import network_for
from tests.support import collect, targets_of, trainer_for
from tests.toys import toy

# The reward's row and the observation's: what is common, and then each of two actions' own.
TABLE = tensor([[[[1.0, 2.0, -1.0], [0.0, 3.0, 5.0]]]])


def test_the_error_is_that_of_the_action_taken():
    lookahead = Lookahead(4, 0, Layout(1, choices=(2,)))
    errors = lookahead.errors(TABLE, actions=tensor([[[0.0, 1.0]]]), outcomes=tensor([[[2.0, 2.0]]]))
    assert_close(errors, tensor([[(0 - 2) ** 2 + 0.2 * (5 - 2) ** 2]]))


def test_advice_is_the_trusted_sum_and_the_policy_cannot_bend_the_predictions():
    lookahead, table = Lookahead(4, 0, Layout(1, choices=(2,))), TABLE.clone().requires_grad_()
    assert not lookahead.advice(table).any()
    lookahead.trust.data = tensor([[[0.1], [-0.2]]])
    advice = lookahead.advice(table)
    assert_close(advice, tensor([[[2 - 2 * 3, -1 - 2 * 5.0]]]))
    advice.sum().backward()
    assert table.grad is None and lookahead.trust.grad.flatten().tolist() == [10, 80]


def test_it_predicts_the_true_successor_also_at_an_episodes_end():
    trainer = trainer_for(toy("Counter"), "reference", num_envs=1, normalize_observations=False)
    collect(trainer)
    assert targets_of(trainer).outcomes[0, :4, 0, 1].tolist() == [1, 2, 3, 1]


def test_its_size_grows_only_in_step_with_the_actions_and_motors_have_none():
    assert Shape.of(Layout(1, choices=(100,)), history=250) == (2, 101, 250)
    assert Shape.of(Layout(50, choices=(4,)), history=250) == (9, 5, 250)
    assert Shape.of(Layout(50, choices=(5000,)), history=10_000) == (2, 5001, 0)
    assert network_for(Layout(3, continuous=2)).lookahead is None
