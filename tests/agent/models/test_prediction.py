import gymnasium as gym
import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from lambda_discrepancy.agent.algorithm.trainer import Trainer
from lambda_discrepancy.agent.models.minibatch import Minibatch, without_idle_steps
from lambda_discrepancy.agent.models.prediction import ADVICE_GAIN, Feed, Prediction
from lambda_discrepancy.agent.settings.chain import make_config
from tests.parts import part
from tests.support import CPU, RAW, SMALL, batch_of, collect, cpu_kernels, trainer_for
from tests.toys import Counter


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


def test_idle_steps_give_way_to_the_sequences_own_first_steps():
    idle = tensor([[0, 0, 1, 0, 0, 1], [0, 0, 0, 0, 0, 0], [1, 0, 0, 0, 0, 0]]).bool().T[None]
    time = torch.arange(6.0)[None, :, None].expand(1, 6, 3)
    never = torch.zeros_like(idle)
    kept = without_idle_steps(Minibatch(*[time[..., None]] * 4, time, never, never), idle)
    for steps in kept[:5]:
        assert steps.view(6, 3).T.tolist() == [[0, 1, 3, 4, 0, 1], [0, 1, 2, 3, 4, 5], [1, 2, 3, 4, 5, 1]]
    assert kept.starts[0].T.nonzero().tolist() == [[0, 4], [2, 5]]
    assert kept.ends[0].T.nonzero().tolist() == [[0, 3], [2, 4]]


@pytest.mark.parametrize("kernels", ["compiled", "reference"])
def test_auxiliary_losses_never_see_a_step_that_only_resets(kernels):
    def batch(num_envs):
        return gym.vector.VectorWrapper(gym.vector.SyncVectorEnv([Counter] * num_envs))

    config = make_config(
        {"env": "any", "gamma": 0.9, "lr": 0, "aux": ["prediction", part("RewardModel")], **SMALL, **RAW}
    )
    trainer = Trainer(config, batch_of(batch, 1, config.num_envs), CPU, cpu_kernels(kernels))
    scalars = trainer.update().scalars
    assert trainer.collector.rollout.idle.any()
    # Every real step pays 1, and an untrained prediction is 0.
    assert (scalars["aux/RewardModel/reward"], scalars["aux/prediction/reward_error"]) == (1, 1)
