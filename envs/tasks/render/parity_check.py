"""Parity Check: the two bits and the question, with the present stage lit."""

from ..parity_check import ANSWERING, FIRST_BIT, LOST, SECOND_BIT, STAGE, WON
from ..rules import Integers
from ..task import Task
from .canvas import BACKGROUND, FLOOR, GREEN, MUTED, RED, WIDE, YELLOW, Canvas

_HEADINGS = ("first bit", "second bit", "equal?")


def _cards(state: Integers) -> tuple[list[str], int]:
    answer = {WON: "+1", LOST: "-1"}.get(state[STAGE], "?")
    return [str(state[FIRST_BIT]), str(state[SECOND_BIT]), answer], min(state[STAGE], ANSWERING)


def caption(task: Task, state: Integers) -> tuple[str, str]:
    return "Parity Check", {WON: "won", LOST: "lost"}.get(state[STAGE], "")


def text(task: Task, state: Integers) -> list[str]:
    cards, present = _cards(state)
    return ["".join(f"[{card}]" if stage == present else f" {card} " for stage, card in enumerate(cards))]


def picture(task: Task, state: Integers) -> Canvas:
    cards, present = _cards(state)
    canvas = Canvas(1, 3, WIDE)
    lit = {WON: GREEN, LOST: RED}.get(state[STAGE], YELLOW)
    for stage, (card, heading) in enumerate(zip(cards, _HEADINGS, strict=True)):
        canvas.box(-0.08, stage, lit if stage == present else FLOOR, 0.66, 0.66, bend=0.07)
        canvas.label(-0.08, stage, BACKGROUND if stage == present else MUTED, card, 0.36)
        canvas.label(0.38, stage, MUTED, heading, 0.1)
        if stage:
            canvas.polygon(-0.08, stage - 0.5, MUTED, [(-0.06, -0.04), (0, 0.05), (0.06, -0.04)])
    return canvas
