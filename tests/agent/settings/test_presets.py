import pytest

from lambda_discrepancy.agent.settings.chain import make_config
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
        # An explicit setting wins, even where it equals the general default.
        ({"env": "tmaze_7", "hidden_size": 64, "lambdas": (0, 1)}, {"hidden_size": 64, "gae_lambda": 0}),
    ],
)
def test_paper_preset(given, wanted):
    config = make_config({"preset": "paper", **given})
    assert {name: getattr(config, name) for name in wanted} == wanted


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({}, {"core": "gru", "heads": 2, "lambdas": (0, 1), "traces": (1,), "window": 16, "shortcut": True}),
        ({"defaults": 1}, {"traces": (), "window": 0, "lr": 1e-3, "anneal_entropy": False}),
        ({"preset": "paper"}, {"traces": (), "window": 0, "shortcut": False, "entropy_coef": 0.01}),
        ({"agent": "memoryless"}, {"core": "dense", "traces": (), "window": 0, "previous_action": False}),
        ({"env": "battleship_10", "agent": "memoryless"}, {"traces": (), "previous_action": False}),
        ({"env": "battleship_10", "preset": "paper"}, {"core": "gru", "aux": (), "train_gamma": None}),
        ({"env": "pocman", "gamma": 0.5, "entropy_coef": 0}, {"train_gamma": None, "entropy_target": None}),
        ({"env": "RockSample-11-11-v0", "env_kwargs": {"readings": "one_step"}}, {"traces": (0.9,)}),
        ({"entropy_target": []}, {"anneal_entropy": True}),
        ({"env": "tiger.POMDP", "entropy_target": [0.5]}, {"anneal_entropy": False}),
        ({"env": "pocman", "gamma": None}, {"train_gamma": 0.98}),
        ({"env": "pocman", "entropy_target": []}, {"entropy_target": None}),
    ],
)
def test_new_defaults_keep_away_from_what_was_asked_for(given, wanted):
    config = make_config({"env": "CartPole-v1", **given})
    assert {name: getattr(config, name) for name in wanted} == wanted


def test_a_file_named_like_a_task_does_not_get_its_settings():
    task, file = (make_config({"env": env, "defaults": 1}) for env in ("pocman", "pocman.POMDP"))
    assert (task.hidden_size, task.anneal_entropy) == (128, False)
    assert (file.hidden_size, file.anneal_entropy) == (32, True)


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
