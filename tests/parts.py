"""Parts of a network, as a user would write them: for one agent, and from torch's own layers."""

import torch
from torch import nn


def part(name):
    return f"{__file__}:{name}"


class Elman(nn.Module):
    def __init__(self, input_size, hidden_size):
        super().__init__()
        self.state_size = self.output_size = hidden_size + 1
        self.layer = nn.Linear(input_size + self.state_size, self.state_size)

    def forward(self, features, state, starts):
        outputs = []
        for step, start in zip(features, starts, strict=True):
            state = self.layer(torch.cat([step, state * ~start[:, None]], -1)).tanh()
            outputs.append(state)
        return torch.stack(outputs), state


class Encoder(nn.Sequential):
    def __init__(self, input_size, hidden_size):
        super().__init__(nn.Linear(input_size, 5), nn.LayerNorm(5), nn.Tanh())


class Dropping(nn.Sequential):
    def __init__(self, input_size, hidden_size):
        super().__init__(nn.Linear(input_size, 5), nn.BatchNorm1d(5), nn.Dropout(0.5))


class Attending(nn.Module):
    dropout = 0.0

    def __init__(self, input_size, hidden_size):
        super().__init__()
        self.embed = nn.Linear(input_size, 3 * 4)
        self.attend = nn.MultiheadAttention(4, 2, self.dropout, batch_first=True)

    def forward(self, inputs):
        tokens = self.embed(inputs).unflatten(-1, (3, 4))
        return self.attend(tokens, tokens, tokens, need_weights=False)[0].flatten(-2)


class AttendingWithDropout(Attending):
    dropout = 0.5


class RewardModel(nn.Module):
    def __init__(self, output_size):
        super().__init__()
        self.guess = nn.Linear(output_size, 1)

    def forward(self, batch):
        errors = self.guess(batch.outputs)[..., 0] - batch.rewards
        return errors.square().mean(), {"reward": batch.rewards.mean()}


class Visits(nn.Module):
    """Pays the n-th rollout 1 / n for each step with the first action."""

    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(()))

    def intrinsic_reward(self, batch):
        self.count += 1
        return batch.actions[..., 0] / self.count

    def forward(self, batch):
        return batch.rewards.new_zeros(()), {}


class Branching(RewardModel):
    def intrinsic_reward(self, batch):
        return batch.rewards + (1 if batch.starts.any() else 0)


class RewardPerAction(RewardModel):
    def intrinsic_reward(self, batch):
        return batch.actions


class Ends(nn.Module):
    def forward(self, batch):
        return batch.ends[..., None].float()


class NeverClears(Elman):
    def forward(self, features, state, starts):
        return super().forward(features, state, torch.zeros_like(starts))


class LooksAhead(Elman):
    def forward(self, features, state, starts):
        return super().forward(features + features[-1], state, starts)


class OutputsAlone(Elman):
    def forward(self, features, state, starts):
        return super().forward(features, state, starts)[0]


class Misdeclared(Elman):
    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.output_size = 2


class WrongWidth(nn.Linear):
    def __init__(self, input_size, hidden_size):
        super().__init__(input_size + 1, hidden_size)


class Greedy(RewardModel):
    def __init__(self, horizon):
        super().__init__(horizon)


class LossPerStep(nn.Module):
    def forward(self, batch):
        return batch.outputs.sum(-1), {}


class Detached(nn.Module):
    def forward(self, batch):
        return batch.outputs.detach().mean(), {}


class Flat(nn.Module):
    def forward(self, batch):
        return batch.rewards
