"""PocMan in plain Python, with sets, headings and (row, column) pairs, to compare the compiled rules with."""

import math

from lambda_discrepancy.envs.tasks.pocman import MAZE

MOVES = [(-1, 0), (0, -1), (1, 0), (0, 1)]
FLOOR = {(row, column) for row in range(21) for column in range(19) if MAZE[row][column] != "#"}
HOMES = [(7, 8), (7, 10), (9, 8), (9, 10)]
PILLS = {(3, 1), (3, 17), (15, 1), (15, 17)}


def moved(cell, move, distance=1):
    return (cell[0] + distance * move[0]) % 21, (cell[1] + distance * move[1]) % 19


class Reference:
    def __init__(self, published):
        self.published = published
        self.player, self.fright, self.time = (15, 9), 0, 0
        self.ghosts, self.trails, self.headings = list(HOMES), list(HOMES), [None] * 4
        self.pellets, self.paid = set(FLOOR), set()

    def target(self, ghost, action):
        ahead, refuge = moved(self.player, MOVES[action], 4), [(1, 3), (1, 15), (15, 5), (15, 13)][ghost]
        if self.published:
            ahead, refuge = ahead[::-1], refuge[::-1]
        middle = [(mine + other) / 2 for mine, other in zip(self.player, ahead, strict=True)]
        shy = self.player if math.dist(self.player, self.ghosts[ghost]) > 8 else refuge
        return refuge if self.fright > 0 else [self.player, ahead, middle, shy][ghost]

    def best_moves(self, ghost, action):
        cell = self.ghosts[ghost]
        exits = [move for move in MOVES if moved(cell, move) in FLOOR]
        if self.time < (3, 7, 12, 17)[ghost]:
            return [(0, 0)]
        if exits in (MOVES[::2], MOVES[1::2]):
            return [self.headings[ghost]]
        target = self.target(ghost, action)
        onward = [move for move in exits if moved(cell, move) != self.trails[ghost]]
        distances = {move: math.dist(moved(cell, move), target) for move in onward}
        return [move for move in onward if distances[move] < min(distances.values()) + 1e-9]

    def step(self, action, ghosts_after):
        """Reward and termination. Ties go the way that `ghosts_after` shows, and must go a lawful way."""
        self.time += 1
        before = self.player
        after = moved(before, MOVES[action]) if moved(before, MOVES[action]) in FLOOR else before
        reward, dead = 0, False
        for ghost, cell in enumerate(self.ghosts):
            behind = self.trails[ghost] if self.published else cell
            outcomes = {}
            for move in self.best_moves(ghost, action):
                touch = moved(cell, move) in (before, after) or behind == after
                outcomes[HOMES[ghost] if touch and self.fright > 0 else moved(cell, move)] = move, touch
            self.headings[ghost], touch = outcomes[ghosts_after[ghost]]
            self.ghosts[ghost], self.trails[ghost] = ghosts_after[ghost], cell
            dead |= touch and self.fright <= 0
            if touch and self.fright > 0 and ghost not in self.paid:
                self.paid.add(ghost)
                reward += 200
        self.player, self.fright = after, self.fright - 1
        if after in self.pellets:
            self.pellets.remove(after)
            reward += 60 if after in PILLS else 10
            self.fright = 30 if after in PILLS else self.fright
        return reward, dead or not self.pellets

    def sight(self, move):
        row, column = self.player
        view = []
        while (row, column) in FLOOR:
            view.append((row, column))
            row, column = row + move[0], column + move[1]
        if not self.published:
            return any(cell in self.ghosts for cell in view)
        return sum(cell in self.ghosts for cell in (view if 0 <= column < 19 else view[:1]))

    def observation(self):
        row, column = self.player
        up, left, down, right = (moved(self.player, move) for move in MOVES)
        if self.published:
            down, left = (row + 1, min(row, 18)), (column, min(row + 1, 18))

        def within(cells, reach):
            return any(abs(cell[0] - row) + abs(cell[1] - column) <= reach for cell in cells)

        exits = [cell in FLOOR for cell in (up, right, down, left)]
        return [
            *exits,
            within(self.pellets, 1),
            within(self.ghosts, 2),
            *map(self.sight, MOVES),
            self.fright > 0,
        ]
