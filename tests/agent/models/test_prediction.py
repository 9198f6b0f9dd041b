import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from lambda_discrepancy.agent.models.minibatch import Minibatch
from lambda_discrepancy.agent.models.prediction import ADVICE_GAIN, Feed, Prediction
from tests.support import collect, trainer_for


def predicting(kind):
    """Whatever the memory holds: (observation, reward) is (1, 2), plus (3, 4) or (5, 6) by the action."""
    part = kind(output_size=3, observation_size=1, action_size=2)
    with torch.no_grad():
        part.predict.bias.copy_(tensor([1.0, 3, 5, 2, 4, 6]))
    return part


@pytest.mark.parametrize("kind", [Prediction, Feed])
def test_the_loss_is_the_error_of_the_action_that_was_taken(kind):
    fields = {"outputs": torch.ones(2, 1, 3), "actions": torch.eye(2)[:, None]}
    fields |= {"successors": tensor([[[4.0]], [[8.0]]]), "rewards": tensor([[3.0], [7.0]])}
    loss, logged = predicting(kind)(Minibatch(**dict.fromkeys(Minibatch._fields) | fields))
    assert (loss.item(), logged["reward_error"].item()) == ((0 + 4 + 9 + 1) / 4, (9 + 1) / 2)


def test_advice_weighs_each_actions_prediction_and_does_not_train_it():
    feed = predicting(Feed)
    feed.weight.data = tensor([1.0, -2.0]) / ADVICE_GAIN
    advice = feed.advise(torch.ones(1, 3))
    assert_close(advice, tensor([[3.0 - 8, 5 - 12]]))
    advice.sum().backward()
    assert [name for name, weight in feed.named_parameters() if weight.grad is not None] == ["weight"]


def test_advice_starts_at_nothing_and_reaches_the_actor():
    plain, fed, advised = (trainer_for("tmaze_2", "reference", aux=aux) for aux in ([], ["feed"], ["feed"]))
    for each in fed, advised:
        each.network.auxiliary[0].predict.weight.data.normal_(generator=torch.Generator().manual_seed(0))
    advised.network.auxiliary[0].weight.data.fill_(1)
    plain, fed, advised = (collect(each).decisions.logits for each in (plain, fed, advised))
    assert torch.equal(fed, plain) and not torch.allclose(advised, plain, atol=1e-3)
