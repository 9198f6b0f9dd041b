"""Launches ppo_loss.cu."""

import torch

from agent.kernels.cuda.program import BLOCK, Program
from agent.kernels.fused.ppo_loss import PpoLoss

FILES, KERNELS = ("common.cuh", "ppo_loss.cu"), ("piece_loss",)


def build(device: torch.device) -> PpoLoss:
    program = Program(FILES, KERNELS, device)
    return PpoLoss(device, lambda members, *rest: program.launch("piece_loss", members, BLOCK, *rest))
