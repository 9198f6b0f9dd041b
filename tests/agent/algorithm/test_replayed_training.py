"""Replayed training equals plain training. Without a GPU, the CUDA source runs on the host."""

from contextlib import nullcontext

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lambda_discrepancy.agent.kernels import REFERENCE
from lambda_discrepancy.agent.run.storage import checksum
from tests.agent.drift import CONTINUOUS, IMAGES, MASKED, drifting
from tests.agent.kernels.host import cuda_loops_on_host, cuda_module, host_kernels, needs_linux
from tests.support import collect, cpu_kernels, replayed, trainer_for

SHORT = {"rollout_steps": 4, "epochs": 1}
MASKED_SETTINGS = {"encoder": "skip", "hidden_size": 19, "clip_value": True}


def assert_trains_as_the_reference(layout, kernels, **settings):
    ours, plain = (drifting(layout, each, **SHORT, **settings) for each in (kernels, REFERENCE))
    assert_close(vars(collect(ours)), vars(collect(plain)), atol=1e-5, rtol=1e-5)
    for _ in range(2):
        assert_close(ours.update(), plain.update(), atol=1e-4, rtol=1e-4)
    for part in ("network", "collector", "episodes", "optimizer"):
        assert_close(
            getattr(ours, part).state_dict(), getattr(plain, part).state_dict(), atol=1e-4, rtol=1e-4
        )
    assert replayed(ours) == (True, True)


@pytest.mark.parametrize(
    ("layout", "settings"),
    [
        (MASKED, MASKED_SETTINGS),
        (CONTINUOUS, {"agent": "memoryless", "normalize_observations": False, "capturable": False}),
        (IMAGES, {}),
    ],
)
def test_on_the_cpu(layout, settings):
    assert_trains_as_the_reference(layout, cpu_kernels(), **settings)


def test_the_targets_are_replayed_whether_or_not_a_time_limit_cuts_into_the_rollout():
    ours, plain = (
        trainer_for("tmaze_2", each, seeds=2, env_kwargs={"max_steps": 16}, rollout_steps=4, clip_value=True)
        for each in ("compiled", "reference")
    )
    for _ in range(12):
        assert_close(ours.update(), plain.update(), atol=1e-4, rtol=1e-3)
        assert_close(ours.targets[:3], plain.targets[:3], atol=1e-4, rtol=1e-3)
    assert len(ours.replayed_targets.recordings) == 2 and ours.replayed_diagnostics.recordings
    (rollout,) = ours.collector.take_steps.whole.recordings.values()
    assert len(rollout.replay.__self__.calls) == 1  # the task's step is within the compiled chain


@needs_linux
@pytest.mark.parametrize(
    ("layout", "settings", "falling"),
    [
        (MASKED, MASKED_SETTINGS, False),
        (MASKED, MASKED_SETTINGS, True),
        (CONTINUOUS, {"seeds": 1, "capturable": False}, True),
        (CONTINUOUS, {"seeds": 1, "capturable": False, "time_limit_terminal": True}, True),
    ],
)
def test_with_the_cuda_backend_whose_source_nvrtc_compiles(layout, settings, falling):
    with cuda_loops_on_host(falling) as sources:
        assert_trains_as_the_reference(layout, host_kernels(falling), minibatches=1, **settings)
    assert len(sources) >= 2
    if layout is CONTINUOUS:
        source = min(sources, key=len)  # NVRTC takes many seconds over a whole update
        assert cuda_module("program").compile_source(source, ("run_loops",), "sm_90").symbol_mapping


def after(trainer, updates):
    reports = [list(trainer.update()) for _ in range(updates)]
    return checksum([reports, dict(trainer.network.state_dict()), trainer.state_dict()])


@pytest.mark.parametrize(("layout", "capturable"), [(MASKED, True), (CONTINUOUS, False)])
def test_recording_leaves_no_trace_so_a_resume_changes_no_bit(layout, capturable):
    whole, resumed = (drifting(layout, cpu_kernels(), capturable=capturable, **SHORT) for _ in range(2))
    after(whole, 2)
    resumed.network.load_state_dict(whole.network.state_dict())
    resumed.load_state_dict(whole.state_dict())
    assert after(resumed, 2) == after(whole, 2)
    assert replayed(resumed) == (True, True) and len(resumed.replayed_step.recordings) == 2


@pytest.mark.parametrize("on_host", [False, pytest.param(True, marks=needs_linux)])
@pytest.mark.parametrize(("layout", "settings"), [(MASKED, MASKED_SETTINGS), (CONTINUOUS, {})])
def test_a_diverged_member_still_acts_legally(layout, settings, on_host):
    trainer = drifting(layout, host_kernels(False) if on_host else cpu_kernels(), **SHORT, **settings)
    for poison in (torch.nan, torch.inf, -torch.inf):
        trainer.network.actor[1].bias.data[0] = poison
        with cuda_loops_on_host(False) if on_host else nullcontext():
            rollout = collect(trainer)
        logits, actions = rollout.decisions.logits, rollout.decisions.actions
        assert not logits[0].isfinite().any() and logits[1].isfinite().all()
        assert actions.isfinite().all() and replayed(trainer)[0]
        assert rollout.masks is None or rollout.masks.gather(-1, actions + torch.tensor([0, 3])).all()


class NoHost(TorchDispatchMode):
    """A meta tensor has no values, so waiting for one raises. This also refuses data from the host."""

    _should_skip_dynamo = classmethod(lambda cls: False)

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        for leaf in tree_leaves((args, kwargs)):
            if isinstance(leaf, torch.Tensor) and leaf.is_cpu:
                assert leaf.ndim == 0 and "copy" not in operation.name(), operation
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize("layout", [MASKED, IMAGES])
def test_an_update_needs_nothing_from_the_host_but_its_draws(layout):
    sizes = {"rollout_steps": 2, "epochs": 1, "minibatches": 1, "clip_value": True}
    trainer = drifting(layout, REFERENCE, torch.device("meta"), **sizes)
    draws = trainer.draw()
    trainer.draw = lambda: draws
    with NoHost():
        scalars = trainer.update().scalars
    assert {value.shape for value in scalars.values()} == {(2,)}
