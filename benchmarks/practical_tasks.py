"""Six tasks of the kinds that people bring, each with a hand-written policy to beat.

A policy sees only what the agent sees, but knows its task's constants.
"""

import math
from collections import deque
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Policy(Protocol):
    def reset(self) -> None: ...
    def act(self, observation: np.ndarray) -> Any: ...


def clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


class Simulation(gym.Env[np.ndarray, Any]):
    """Observations are raw readings in their own units. Episodes are truncated, and never terminate."""

    length: float = 200

    def __init__(self, readings: int, action_space: spaces.Space[Any]) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (readings,), np.float32)
        self.action_space = action_space

    def begin(self) -> list[float]:
        raise NotImplementedError

    def advance(self, action: Any) -> tuple[list[float], float]:
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.rng, self.time = self.np_random, 0
        return np.array(self.begin(), np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.time += 1
        readings, reward = self.advance(action)
        return np.array(readings, np.float32), float(reward), False, self.time >= self.length, {}


class Heating(Simulation):
    """Noisy dense rewards: hold a room at a moving target, through a slow radiator and a poor thermometer.

    The weather is hidden. The noise in a reward is several times what a good policy loses in a step.
    """

    def __init__(self) -> None:
        super().__init__(2, spaces.Box(0, 1, (1,), np.float32))

    def begin(self) -> list[float]:
        self.outside, self.target = self.rng.uniform(0, 12), self.rng.uniform(17, 23)
        self.room, self.radiator = 20.0, 0.5
        return [self.room, self.target]

    def advance(self, action: np.ndarray) -> tuple[list[float], float]:
        self.radiator += 0.3 * (clip(float(action[0]), 0, 1) - self.radiator)
        self.room += 0.1 * (self.outside + 28 * self.radiator - self.room)
        reward = self.rng.normal(-abs(self.room - self.target), 2)
        if self.rng.random() < 0.02:
            self.target = self.rng.uniform(17, 23)
        return [self.rng.normal(self.room, 0.5), self.target], reward


class Thermostat:
    """Proportional and integral control."""

    GAIN, INTEGRAL_GAIN = 0.15, 0.01

    def reset(self) -> None:
        self.integral = 0.5

    def act(self, observation: np.ndarray) -> np.ndarray:
        room, target = observation.tolist()
        self.integral = clip(self.integral + self.INTEGRAL_GAIN * (target - room), 0, 1)
        return np.array([clip(self.integral + self.GAIN * (target - room), 0, 1)], np.float32)


class Inventory(Simulation):
    """Delayed effects: orders arrive five days later, and demand switches between two hidden levels.

    Lost sales, waste and storage cost. It shows the stock and the day's demand, but not the open orders.
    """

    LEAD_TIME, LEVELS, LARGEST_ORDER, SHELF = 5, (2, 6), 9, 50

    def __init__(self) -> None:
        super().__init__(2, spaces.Discrete(self.LARGEST_ORDER + 1))

    def begin(self) -> list[float]:
        self.stock, self.busy = 20, self.rng.random() < 0.5
        self.orders = deque([0] * self.LEAD_TIME)
        return [self.stock, 4]

    def advance(self, action: int) -> tuple[list[float], float]:
        self.orders.append(int(action))
        self.stock += self.orders.popleft()
        wasted = max(self.stock - self.SHELF, 0)
        self.busy ^= self.rng.random() < 0.02
        demand = self.rng.poisson(self.LEVELS[self.busy])
        sold = min(demand, self.stock)
        self.stock -= sold + wasted
        return [self.stock, demand], -2 * (demand - sold) - wasted - 0.1 * self.stock


class BaseStock:
    """Order up to a number of days' smoothed demand, counting what is on its way."""

    SMOOTHING, DAYS, SAFETY = 0.2, 6, 8

    def reset(self) -> None:
        self.demand, self.orders = 4.0, deque[int](maxlen=Inventory.LEAD_TIME)

    def act(self, observation: np.ndarray) -> int:
        stock, demand = observation.tolist()
        self.demand += self.SMOOTHING * (demand - self.demand)
        missing = self.DAYS * self.demand + self.SAFETY - stock - sum(self.orders)
        self.orders.append(round(clip(missing, 0, Inventory.LARGEST_ORDER)))
        return self.orders[-1]


class Pricing(Simulation):
    """A drifting hidden regime: set a price while what customers will pay wanders. It shows the sales."""

    CUSTOMERS, SPREAD, LOWEST, HIGHEST = 8, 0.7, 2, 18

    def __init__(self) -> None:
        super().__init__(1, spaces.Box(self.LOWEST, self.HIGHEST, (1,), np.float32))

    def begin(self) -> list[float]:
        self.worth = self.rng.normal(10, 2)
        return [0]

    def advance(self, action: np.ndarray) -> tuple[list[float], float]:
        price = clip(float(action[0]), self.LOWEST, self.HIGHEST)
        self.worth += self.rng.normal(0.02 * (10 - self.worth), 0.4)
        sold = self.rng.binomial(self.CUSTOMERS, 1 / (1 + math.exp((price - self.worth) / self.SPREAD)))
        return [sold], price * sold


class SalesTarget:
    """Raise the price when more than a set share of customers buy, and lower it when fewer do."""

    SHARE, GAIN = 0.9, 2.5

    def reset(self) -> None:
        self.price, self.started = 8.0, False

    def act(self, observation: np.ndarray) -> np.ndarray:
        if self.started:
            change = self.GAIN * (float(observation[0]) / Pricing.CUSTOMERS - self.SHARE)
            self.price = clip(self.price + change, Pricing.LOWEST, Pricing.HIGHEST)
        self.started = True
        return np.array([self.price], np.float32)


class Maintenance(Simulation):
    """Rare large costs: run a machine or service it. A hidden crack grows, and shows only in noisy vibration.

    It shows the vibration, and whether the machine has just been serviced or repaired.
    """

    RUN, SERVICE = 0, 1
    length = 400

    def __init__(self) -> None:
        super().__init__(2, spaces.Discrete(2))

    def begin(self) -> list[float]:
        self.crack = 0.0
        return [self.rng.normal(3, 0.5), 1]

    def advance(self, action: int) -> tuple[list[float], float]:
        if action == self.SERVICE:
            return self.begin(), -2
        if self.crack or self.rng.random() < 0.02:
            self.crack += self.rng.uniform(0, 0.15)
        if self.rng.random() < 0.03 * self.crack**3:
            return self.begin(), -100
        return [self.rng.normal(3 + self.crack, 0.5), 0], 1


class Alarm:
    """Service once the cumulative sum of excess vibration passes a limit."""

    ALLOWANCE, LIMIT = 0.35, 1.0

    def reset(self) -> None:
        self.excess = 0.0

    def act(self, observation: np.ndarray) -> int:
        vibration, renewed = observation.tolist()
        self.excess = 0 if renewed else max(self.excess + vibration - 3 - self.ALLOWANCE, 0)
        return Maintenance.SERVICE if self.excess > self.LIMIT else Maintenance.RUN


class Servers(Simulation):
    """No end: stop a server, wait or start one, as the load swells and ebbs. Servers and waiting both cost.

    It shows the queue, the arrivals and the servers.
    """

    MOST_SERVERS, JOBS_EACH, LONGEST_QUEUE = 10, 2, 30
    length = math.inf

    def __init__(self) -> None:
        super().__init__(3, spaces.Discrete(3))

    def begin(self) -> list[float]:
        self.phase, self.queue, self.servers = self.rng.uniform(0, math.tau), 0, 5
        return [self.queue, 8, self.servers]

    def advance(self, action: int) -> tuple[list[float], float]:
        servers = int(clip(self.servers + int(action) - 1, 1, self.MOST_SERVERS))
        starting_cost = 2 * (servers > self.servers)
        self.servers = servers
        self.phase += self.rng.uniform(0, 0.14)
        arrivals = self.rng.poisson(8 + 6 * math.sin(self.phase))
        self.queue = int(clip(self.queue + arrivals - self.JOBS_EACH * servers, 0, self.LONGEST_QUEUE))
        return [self.queue, arrivals, servers], -servers - starting_cost - 0.3 * self.queue


class Autoscaler:
    """Follow the smoothed load and the queue, with a dead band."""

    SMOOTHING, QUEUE_WEIGHT, BAND, SPARE = 0.35, 0.3, 1.0, 0.5

    def reset(self) -> None:
        self.load = 8.0

    def act(self, observation: np.ndarray) -> int:
        queue, arrivals, servers = observation.tolist()
        self.load += self.SMOOTHING * (arrivals - self.load)
        missing = (self.load + self.QUEUE_WEIGHT * queue) / Servers.JOBS_EACH + self.SPARE - servers
        return 1 + (missing > self.BAND) - (missing < -self.BAND)


class Catalogue(Simulation):
    """Many actions: offer one of 120 items to a visitor of one of six hidden kinds. It shows the click."""

    # Each kind's chance of a click on each item. Few items appeal to any one kind.
    APPEAL = np.random.default_rng(0).beta(0.6, 2.4, (6, 120))
    length = 40

    def __init__(self) -> None:
        super().__init__(1, spaces.Discrete(self.APPEAL.shape[1]))

    def begin(self) -> list[float]:
        self.appeal = self.APPEAL[self.rng.integers(len(self.APPEAL))]
        return [0]

    def advance(self, action: int) -> tuple[list[float], float]:
        click = float(self.rng.random() < self.appeal[action])
        return [click], click


class LikeliestKind:
    """Offer the favourite item of the kind that best explains the clicks so far."""

    def reset(self) -> None:
        self.likelihoods = np.ones(len(Catalogue.APPEAL))
        self.item: int | None = None

    def act(self, observation: np.ndarray) -> int:
        if self.item is not None:
            chances = Catalogue.APPEAL[:, self.item]
            self.likelihoods *= chances if observation[0] else 1 - chances
        self.item = int(Catalogue.APPEAL[self.likelihoods.argmax()].argmax())
        return self.item


POLICIES: dict[Any, type[Policy]] = {
    Heating: Thermostat,
    Inventory: BaseStock,
    Pricing: SalesTarget,
    Maintenance: Alarm,
    Servers: Autoscaler,
    Catalogue: LikeliestKind,
}
# A task with no end is scored over this many steps.
SCORED_STEPS = 1000


def play(env: gym.Env[Any, Any], policy: Policy | None, episodes: int) -> np.ndarray:
    """Each episode's return. With no policy, actions are uniformly random."""
    returns = np.zeros(episodes)
    env.action_space.seed(0)
    for episode in range(episodes):
        observation, _ = env.reset(seed=episode)
        if policy:
            policy.reset()
        for _ in range(SCORED_STEPS):
            action = policy.act(observation) if policy else env.action_space.sample()
            observation, reward, terminated, truncated, _ = env.step(action)
            returns[episode] += float(reward)
            if terminated or truncated:
                break
    return returns
