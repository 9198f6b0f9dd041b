"""Environments as objects and as ready-made batches, with their `info` and their true state."""

import json
import pickle
from contextlib import closing
from dataclasses import replace
from functools import partial

import gymnasium as gym
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from lambda_discrepancy.envs.batching import make_batch, probe
from lambda_discrepancy.envs.errors import EnvError, UsageError
from lambda_discrepancy.envs.registry import make_env
from lambda_discrepancy.envs.sources import EnvSource, source_for
from lambda_discrepancy.envs.wrappers import CopyObservation
from tests.toys import Counter, Lonely, Strict, TensorWalk, Walk, toy

CPU = torch.device("cpu")
MODES = ("NextStep", "SameStep", "Disabled")


def opened(env, shape=(1, 3), workers=0, state=None, wraps=(), device=CPU, **kwargs):
    source = source_for(env, kwargs, wraps)
    return closing(make_batch(source, probe(source, state), *shape, device, workers))


def walks(kind, mode, num_envs):
    return kind([Walk] * num_envs, autoreset_mode=mode)


FORMS = {
    "class": partial(opened, Walk),
    "workers": partial(opened, lambda: Walk(), workers=2),
    "file": partial(opened, toy("TensorWalk")),
    "async": partial(opened, partial(walks, AsyncVectorEnv, "NextStep")),
    "wrapped": partial(
        opened, partial(walks, SyncVectorEnv, "NextStep"), wraps=[gym.wrappers.vector.RecordEpisodeStatistics]
    ),
    "listed": partial(
        opened, partial(walks, SyncVectorEnv, "SameStep"), wraps=[gym.wrappers.vector.DictInfoToList]
    ),
    **{f"sync {mode}": partial(opened, partial(walks, SyncVectorEnv, mode)) for mode in MODES},
    **{f"torch {mode}": partial(opened, TensorWalk, mode=mode) for mode in MODES},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_form_plays_the_same_episodes(form, device):
    rows = [[], [], []]
    with FORMS[form](state="state", device=torch.device(device)) as batch:
        step, truth = batch.reset([[0, 1, 2]]), batch.true_state
        for _ in range(15):
            seen = step.observation.clone()
            assert torch.equal(truth.current, -seen)
            step = batch.step(torch.ones(1, 3, 1, dtype=torch.int64, device=device))
            assert torch.equal(truth.successor, -step.successor)
            for slot in range(3):
                if batch.idle is None or not batch.idle[0, slot]:
                    rows[slot].append(tuple(field[0, slot].item() for field in (seen, *step[1:5])))
                else:
                    assert step.truncated[0, slot] and step.reward[0, slot] == 0
        totals = batch.take_info()
        assert batch.take_info() == {} and batch.longest_episode == 4 + (batch.idle is not None)
    for slot, length in enumerate((2, 3, 4)):
        places = [
            (100 * episode + 2 * time, time == length - 1) for episode in range(3) for time in range(length)
        ]
        wanted = [(at, at + 2, 2, last and length == 2, last and length > 2) for at, last in places]
        assert rows[slot][: 3 * length] == wanted
    ended = [sum(row[3] or row[4] for row in own) for own in rows]
    assert [part[0].tolist() for part in totals["is_success"]] == [[1, 1, 1], ended]
    assert totals["score/length"][0][0].tolist() == [2 * ended[0], 3 * ended[1], 4 * ended[2]]
    assert not totals.keys() & {"word", "broken"}


@pytest.mark.parametrize("form", ["workers", "sync SameStep", "torch NextStep"])
def test_first_episodes_are_counted_apart(form):
    with FORMS[form](shape=(2, 3)) as batch:
        for _ in range(2):
            batch.reset([[0, 1, 2], [3, 4, 5]])
            for _ in range(10):
                batch.step(torch.zeros(2, 3, 1, dtype=torch.int64))
        sums, counts = batch.take_info(first_episodes=True)["score/length"]
    assert sums.tolist() == [[2, 3, 4]] * 2 and counts.tolist() == [[1] * 3] * 2


def test_tensors_never_pass_through_the_host(monkeypatch):
    # Tensors on the meta device have no values, so any copy to the host or branch on one raises.
    for mode in MODES[:2]:
        source = source_for(TensorWalk, {"mode": mode, "device": "meta"})
        batch = make_batch(source, probe(source, "state"), 1, 3, torch.device("meta"))
        with monkeypatch.context() as patch:
            patch.setattr(batch, "_report", lambda: None)  # a reset is checked at once
            batch.reset([[0, 1, 2]])
        assert batch.step(torch.zeros(1, 3, 1, dtype=torch.int64, device="meta")).successor.is_meta


def test_a_missing_final_observation_gets_a_notice():
    with opened(TensorWalk, final=False) as batch, pytest.warns(UserWarning, match="no final observation"):
        batch.reset([[0, 1, 2]])
        for _ in range(3):
            step = batch.step(torch.ones(1, 3, 1, dtype=torch.int64))
    assert (step.successor[0, 1].item(), step.observation[0, 1].item()) == (4, 100)


@pytest.mark.parametrize("mode", MODES)
def test_batched_masks_are_obeyed(mode):
    with opened(lambda: SyncVectorEnv([Strict] * 3, autoreset_mode=mode)) as batch:
        step, ends = batch.reset([[0, 1, 2]]), 0
        for _ in range(8):
            step = batch.step(step.mask.int().argmax(-1, keepdim=True))
            ends += step.terminated.sum()
    assert ends == 6


def test_a_batched_environments_nan_is_named():
    with opened(lambda: SyncVectorEnv([partial(Counter, reward=float("nan"))] * 3)) as batch:
        batch.reset([[0, 1, 2]])
        with pytest.raises(EnvError, match="by step 1: the reward is NaN"):
            batch.step(torch.zeros(1, 3, 1, dtype=torch.int64))


def test_sizes_of_batched_environments():
    assert probe(source_for(TensorWalk)).envs_per_member(2, 5) == 5
    for fixed in (source_for(lambda: TensorWalk(4)), source_for(TensorWalk, {"num_envs": 4})):
        assert probe(fixed).envs_per_member(2, 32) == 4
        assert probe(fixed).envs_per_member(2, 8, exact=True) == 8
        with pytest.raises(UsageError, match=r"4 slots.*multiple"):
            make_batch(fixed, probe(fixed), 1, 6, CPU)
    instance = TensorWalk(6)
    source = source_for(instance)
    found = probe(source)
    assert found.envs_per_member(2, 32) == 3
    with closing(make_batch(source, found, 2, 3, CPU)):
        for second in (partial(make_batch, source, found, 2, 3, CPU), partial(probe, source)):
            with pytest.raises(UsageError, match="in use"):
                second()
    assert not instance.closed and probe(source) == found


def test_an_id_with_only_a_batched_form(monkeypatch):
    spec = gym.envs.registration.EnvSpec("OnlyBatched-v0", vector_entry_point=TensorWalk)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    with opened(spec.id, (2, 5)) as batch:
        assert batch.reset([range(5)] * 2).observation.shape == (2, 5, 1)


def test_objects_reach_other_processes_but_no_record():
    length, doubled = 4, partial(gym.wrappers.TransformReward, func=lambda reward: 2 * reward)
    source = source_for(lambda: Counter(length), wraps=[doubled, "delay:1"])
    stored = EnvSource(**json.loads(json.dumps(source.record())))
    assert stored.needs_objects and not stored.imports
    with pytest.raises(UsageError, match=r"<lambda> was given as a Python object.*again.*env="):
        make_env(stored)
    with pytest.raises(UsageError, match=r"<TransformReward>.*wrap="):
        make_env(stored.changed(Counter))
    again = stored.changed(Counter, {"length": 4}, [doubled, "delay:1"])
    for whole in (pickle.loads(pickle.dumps(source)), again, source.changed(toy("Counter"), {"length": 4})):
        env = make_env(whole)
        env.reset(seed=0)
        assert [env.step(0)[1:3] for _ in range(4)] == [(2, False)] * 3 + [(2, True)]
    with pytest.raises(UsageError, match=r"instance.*lambda"):
        source_for(Counter())


@pytest.mark.parametrize("isolated", [False, True])
def test_a_simulator_that_needs_a_process_of_its_own(isolated, monkeypatch, recwarn):
    class Closable(Lonely):
        def close(self):
            Lonely.built = False

    monkeypatch.setattr(Lonely, "built", False)
    source = replace(source_for(Lonely if isolated else Closable), isolated=isolated)
    with closing(make_batch(source, probe(source), 1, 3, CPU)) as batch:
        batch.reset([[0, 1, 2]])
        assert batch.step(torch.zeros(1, 3, 1, dtype=torch.int64)).reward.tolist() == [[1, 1, 1]]
    assert any("share a process" in str(warning.message) for warning in recwarn) != isolated


def test_a_missing_true_state_names_what_there_is():
    with pytest.raises(UsageError, match=r"info\['hidden'\].*'state', 'is_success'"):
        probe(source_for(Walk), "hidden")


@pytest.mark.parametrize("task", ["tmaze_2", "rocksample_5_5", "parity_check", "pocman", "battleship_10"])
def test_a_tasks_true_state_is_its_privileged_observation(task):
    with (
        opened(task, state="state", max_steps=7) as batch,
        opened(task, state="state", wraps=["delay:0"], max_steps=7) as wrapped,
        opened(task, privileged=True, max_steps=7) as privileged,
    ):
        forms, generator = (batch, wrapped, privileged), torch.Generator().manual_seed(0)
        for form in forms:
            form.reset([[0, 1, 2]])
        for _ in range(20):
            actions = torch.randint(batch.layout.choices[0], (1, 3, 1), generator=generator)
            *_, step = (form.step(actions) for form in forms)
            for ours, theirs, shown in zip(batch.true_state[:2], wrapped.true_state, step, strict=False):
                assert torch.equal(ours, theirs) and torch.equal(ours[..., : shown.shape[-1]], shown)
        saved, state = batch.state_dict(), batch.true_state.current.clone()
        batch.reset([[3, 4, 5]])
        batch.load_state_dict(saved)
        assert torch.equal(batch.true_state.current, state)
    if task == "battleship_10":
        shots, ships = state.split(100, -1)
        assert ships.sum(-1).tolist() == [[14] * 3] and torch.equal(shots > 0, (shots != 0) & (ships > 0))


def first_end(batch):
    """Terminated and truncated at the end of the first slot's episode, playing each part's first choice."""
    batch.reset([[0, 1, 2]])
    while True:
        step = batch.step(torch.zeros(1, 3, batch.layout.action_size, dtype=torch.int64))
        if any(flags := (bool(step.terminated[0, 0]), bool(step.truncated[0, 0]))):
            return flags


@pytest.mark.parametrize("game", ["MultiarmedBandit", "Battleship", "Concentration", "MineSweeper"])
def test_the_last_move_of_a_popgym_game_terminates(game):
    name, kind = f"popgym-{game}Easy-v0", getattr(pytest.importorskip("popgym.envs"), f"{game}Easy")
    batched = partial(gym.make_vec, name, vectorization_mode="async" if game == "Battleship" else "sync")
    for env in (name, kind, lambda num_envs: batched(num_envs, disable_env_checker=True)):
        with opened(env) as batch:
            assert first_end(batch) == (True, False)


def test_a_time_limit_on_a_popgym_game_truncates_and_so_does_a_stored_run():
    pytest.importorskip("popgym")
    name = "popgym-BattleshipEasy-v0"
    for limit in ({"wraps": ["limit:5"]}, {"max_episode_steps": 5}):
        with opened(name, **limit) as batch:
            assert first_end(batch) == (False, True)
    stored = replace(source_for(name), reading=2)
    with closing(make_batch(stored, probe(stored), 1, 3, CPU)) as batch:
        assert first_end(batch) == (False, True)


def test_a_batch_that_does_not_say_when_it_resets_is_refused():
    def undeclared():
        env = TensorWalk()
        env.metadata = {}
        return env

    with pytest.raises(UsageError, match="autoreset_mode"):
        probe(source_for(undeclared))
    assert probe(replace(source_for(undeclared), reading=2)).batched


def test_a_batch_that_would_lose_last_observations_is_refused():
    with pytest.raises(UsageError, match="CopyObservation"):
        probe(source_for(partial(walks, AsyncVectorEnv, "SameStep")))
    copied = [lambda: CopyObservation(Walk())]
    assert probe(source_for(lambda: AsyncVectorEnv(copied, autoreset_mode="SameStep"))).batched


@pytest.mark.parametrize("name", ["NormalizeObservation", "NormalizeReward"])
def test_running_statistics_are_refused_wherever_they_lie(name):
    single, batched = getattr(gym.wrappers, name), getattr(gym.wrappers.vector, name)
    for env, wraps in [
        (Walk, [single, "delay:1"]),
        (lambda: single(Walk()), ["delay:1"]),
        (lambda: SyncVectorEnv([Walk]), [batched]),
        (lambda: SyncVectorEnv([lambda: single(Walk())]), []),
        (lambda: AsyncVectorEnv([lambda: single(Walk())]), []),
    ]:
        with pytest.raises(UsageError, match=f"^{name} keeps"):
            probe(source_for(env, wraps=wraps))
    frozen = single(Walk())
    frozen.update_running_mean = False
    assert probe(source_for(lambda: frozen)).layout.features == 1


class WithoutFinalInfo(gym.vector.VectorWrapper):
    def step(self, actions):
        *result, info = self.env.step(actions)
        return *result, {key: value for key, value in info.items() if key != "final_info"}


@pytest.mark.parametrize("final_info", [True, False])
def test_same_step_info_is_never_the_next_episodes(final_info):
    wraps = [gym.wrappers.vector.RecordEpisodeStatistics, *[WithoutFinalInfo] * (not final_info)]
    with opened(partial(walks, SyncVectorEnv, "SameStep"), wraps=wraps) as batch:
        batch.reset([[0, 1, 2]])
        for _ in range(4):
            batch.step(torch.ones(1, 3, 1, dtype=torch.int64))
        sums = {key: totals[0].tolist() for key, totals in batch.take_info(first_episodes=True).items()}
    assert sums["episode/r"] == [[4, 6, 8]]
    assert sums.get("is_success") == ([[1, 1, 1]] if final_info else None)


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_environments_in_a_batch_are_reset_without_options(kind):
    class Picky(Counter):
        def reset(self, *, seed=None, options=None):
            assert options is None
            return super().reset(seed=seed)

    with opened(lambda: kind([partial(Picky, length=1)]), (1, 1)) as batch:
        batch.reset([[0]])
        step = batch.step(torch.zeros(1, 1, 1, dtype=torch.int64))
    assert (step.successor.item(), step.observation.item()) == (1, 0)
