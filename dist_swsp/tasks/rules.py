"""The rules for defaults that several tasks share. docs/training.md gives the reasons for them."""

from dist_swsp.config.recipes import Values
from dist_swsp.config.settings import Settings

FOCUS = 4  # negatives that a sample learns from
LARGE = 2**18  # rows, from which a second array of their size costs too much memory
MANY_NUMBERS = 2**30  # the same, for the numbers in all spaces together
ADAGRAD_RATE = 0.03  # a higher learning rate is meant for Adagrad


def default_optimizer(settings: Settings, given: Values, rows: int) -> str:
    """Choose RMSprop, unless the table is large or the user has named another optimizer or a rate for one."""
    too_fast = "train.lr" in given and settings.train.lr > ADAGRAD_RATE
    large = rows >= LARGE or rows * sum(space.dim for space in settings.model.signature) >= MANY_NUMBERS
    return settings.train.optimizer if "train.optimizer" in given or too_fast or large else "rmsprop"


def default_focus(settings: Settings) -> int:
    """Draw a few negatives to learn from, unless the user has asked for the exact softmax."""
    return 0 if settings.train.loss == "full_softmax" else FOCUS


def for_growing(single: Values, samples_per_candidate: float, repeats: bool, focus: int) -> Values:
    """Return what a grown model adds to the defaults of a `single` space.

    The spaces' own rows can only memorise. So they learn fast where the data `repeats`, and hardly at all where it is
    sparse. The more they differ from the base vectors, the more negatives must be drawn.
    """
    share = 0.5 if repeats else round(min(max(samples_per_candidate / 300, 0.01), 0.05), 3)
    focus = single.get("train.focus", focus) * (2 if repeats else 1)
    return {"model.grown": True, "train.gate_lr": 0.01, "train.space_lr_share": share, "train.focus": focus}
