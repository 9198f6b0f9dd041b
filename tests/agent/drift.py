"""A trainer on a repeatable batch of any layout, on any device."""

import torch

from lambda_discrepancy.agent.algorithm.trainer import Trainer
from lambda_discrepancy.agent.settings.chain import make_config
from lambda_discrepancy.envs.batch import Step
from lambda_discrepancy.envs.layout import Layout
from tests.support import CPU, SMALL

MASKED, CONTINUOUS = Layout(3, choices=(3, 2), masked=True), Layout(3, continuous=2)
IMAGES = Layout(3, continuous=2, images=((1, 4, 4),))


class Drift:
    """A batch in torch operations on fixed tensors, as the built-in tasks are on a GPU."""

    idle = true_state = None

    def __init__(self, layout, device, capturable, members):
        self.layout, self.capturable = layout, capturable
        self.position = (
            torch.linspace(0, 3, members * 5 * layout.observation_size).view(members, 5, -1).to(device)
        )

    def reset(self, seeds):
        self.answer = self._answer()
        return self.answer

    def step(self, actions):
        self.position += 0.7 + actions[..., :1]
        for kept, fresh in zip(self.answer, self._answer(), strict=True):
            if kept is not None:
                kept.copy_(fresh)
        return self.answer

    def _answer(self):
        seen = self.position.sin()
        side = seen[..., 0] > 0
        mask = torch.stack([side, ~side, side, side, ~side], -1) if self.layout.masked else None
        return Step(seen, seen / 2, seen[..., 1].clone(), seen[..., 0] > 0.8, seen[..., 2] < -0.8, mask)

    def state_dict(self):
        return {"position": self.position.clone()}

    def load_state_dict(self, state):
        self.position.copy_(state["position"])


def drifting(layout, kernels, device=CPU, capturable=True, **settings):
    # Five environments make minibatches of two sizes.
    config = make_config({"env": "drift", "gamma": 0.9, **SMALL, "seeds": 2, "num_envs": 5, **settings})
    return Trainer(config, Drift(layout, device, capturable, config.population), device, kernels)
