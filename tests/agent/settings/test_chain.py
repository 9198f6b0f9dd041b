"""Where a run's settings come from."""

from dataclasses import replace

import pytest

from lambda_discrepancy.agent.settings.chain import make_config, overlay
from lambda_discrepancy.agent.settings.config import Config
from lambda_discrepancy.agent.settings.recipes import RECIPES
from lambda_discrepancy.envs.errors import UsageError


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (
            {"env": "rocksample_11_11"},
            {
                "lambdas": (0.1, 0.95),
                "gae_lambda": 0.1,
                "ld_weight": 0.5,
                "entropy_coef": 0.35,
                "updates": 5860,
                "previous_action": False,
                "normalize_observations": True,
            },
        ),
        (
            {"env": "battleship_10", "agent": "memoryless"},
            {"lr": 2.5e-5, "gae_lambda": 0.1, "previous_action": True, "core": "dense", "heads": 1},
        ),
        (
            {"env": "pocman", "agent": "rnn"},
            {"gae_lambda": 0.7, "hidden_size": 512, "scale_rewards": False},
        ),
        ({"env": "rocksample_5_5", "agent": "memoryless"}, {"previous_action": False, "traces": ()}),
        # An explicit setting wins, even where it equals the general default.
        ({"env": "tmaze_7", "hidden_size": 64, "lambdas": (0, 1)}, {"hidden_size": 64, "gae_lambda": 0}),
    ],
)
def test_paper_preset(given, wanted):
    config = make_config({"preset": "paper", **given})
    assert {name: getattr(config, name) for name in wanted} == wanted


def command_for(recipe):
    env, _, readings = recipe.partition(" ")
    return {"env": env.replace("tmaze", "tmaze_7"), "env_kwargs": {"readings": readings} if readings else {}}


def test_each_layer_beats_the_one_before(monkeypatch):
    monkeypatch.setitem(RECIPES, "pocman", {"hidden_size": 3, "eval_episodes": 7})
    preset, file = {"env": "pocman", "preset": "paper"}, {"hidden_size": 5, "clip": 0.1}
    layers = [{"env": "CartPole-v1"}, {"env": "pocman"}, preset, overlay(preset | file, {})]
    layers.append(overlay(preset | file, {"hidden_size": Config.hidden_size}))
    configs = [make_config(each) for each in layers]
    assert [each.hidden_size for each in configs] == [Config.hidden_size, 3, 512, 5, Config.hidden_size]
    # What a layer leaves open shows through.
    assert (configs[-1].eval_episodes, configs[-1].total_steps, configs[-1].clip) == (7, 10**7, 0.1)


def test_with_no_recipe_the_class_holds_what_is_trained():
    assert make_config({"env": "CartPole-v1"}) == Config(env="CartPole-v1")
    whole, wrapped = make_config({"env": "CartPoleNoVel-v1"}), Config(env="CartPole-v1", wrap="positions")
    assert replace(whole, env="CartPole-v1", wrap="positions") == wrapped


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_changes_what_it_names_and_never_the_kind_of_agent(recipe):
    command, settings = command_for(recipe), RECIPES[recipe]
    assert not settings.keys() & {"agent", "core", "heads", "lambdas", "ld_weight", "wrap"}
    assert make_config(command) == Config(**command | settings)
    ld, rnn, memoryless = (make_config(command | {"agent": agent}) for agent in ("ld", "rnn", "memoryless"))
    assert [(each.core, each.heads, each.ld_weight > 0) for each in (ld, rnn, memoryless)] == [
        ("gru", 2, True),
        ("gru", 1, False),
        ("dense", 1, False),
    ]
    assert not (memoryless.traces or memoryless.window or memoryless.previous_action)


@pytest.mark.parametrize("recipe", RECIPES)
def test_nothing_of_a_recipe_shows_through_the_preset_but_sizes(recipe, monkeypatch):
    command = command_for(recipe) | {"preset": "paper"}
    over_the_recipe = make_config(command)
    monkeypatch.delitem(RECIPES, recipe)
    changed = {
        name for name, value in vars(make_config(command)).items() if value != vars(over_the_recipe)[name]
    }
    assert changed <= {"total_steps", "hidden_size", "log_every"}


def test_another_bonus_does_not_keep_the_barriers_weight():
    tuned, asked = (make_config({"env": "rocksample_11_11", **flags}) for flags in ({}, {"bonus": "entropy"}))
    assert tuned.bonus.startswith("barrier:")
    assert (asked.bonus, asked.entropy_coef) == ("entropy", Config.entropy_coef)


@pytest.mark.parametrize(
    "env",
    [
        "battleship_mine",
        "battleship_10-v0",
        "tmaze_mine",
        "tmaze",
        "tmaze_5.py:Maze",
        "rocksample_11_11.POMDP",
    ],
)
def test_a_name_like_a_tasks_gets_the_defaults(env):
    assert make_config({"env": env}) == Config(env=env)
    assert make_config({"env": env, "preset": "paper"}).hidden_size == Config.hidden_size


@pytest.mark.parametrize(
    ("env", "task"), [("RockSample-11-11-v0", "rocksample_11_11"), ("RockSample-5-5-v0", "rocksample_5_5")]
)
def test_a_tasks_gymnasium_id_gets_its_recipe(env, task):
    by_id, by_name = (replace(make_config({"env": each}), env="x", env_kwargs={}) for each in (env, task))
    assert by_id == by_name != Config(env="x")


@pytest.mark.parametrize(
    "given",
    [
        {"num_envs": 0},
        {"seed": -1},
        {"total_steps": 1.5},
        {"total_steps": 10**400},
        {"gamma": 1.01},
        {"lr": float("nan")},
        {"lr": (0.1, 0.1)},
        {"lr": ()},
        {"entropy_coef": float("inf")},
        {"lambdas": (0.5,)},
        {"lambdas": [(0, 1), (0, 0.5, 1)]},
        {"lambdas": [(0, 1), (0, 1)]},
        {"heads": 3},
        {"core": "transformer"},
        {"encoder": print},
        {"aux": ["unknown"]},
        {"cumulants": ["reward:1.5"]},
        {"ld_weight": 2},
        {"agent": "lstm"},
        {"bonus": "entropy:-1"},
        {"precision": "auto"},
        {"epochs": "4"},
        {"env_kwargs": {"f": print}},
        {"env_kwargs": {"table": {0: 1}}},
    ],
)
def test_impossible_settings_are_refused_by_flag(given):
    with pytest.raises(UsageError, match=f"--{next(iter(given)).replace('_', '-')} "):
        make_config({"env": "tmaze_5", **given})


def test_every_setting_of_a_grid_meets_every_seed():
    config = make_config({"env": "tmaze_5", "gamma": [0.5, 0.9], "lambdas": [(0, 1), (0.1, 0.9)], "seeds": 2})
    assert [config.member_name(member) for member in config.members()] == [
        f"lambdas={lambdas},gamma={gamma},seed={seed}"
        for lambdas in ("0.0_1.0", "0.1_0.9")
        for gamma in (0.5, 0.9)
        for seed in (0, 1)
    ]
