"""The rules for defaults that several tasks share. docs/training.md gives the reasons for them."""

from dist_swsp.config.recipes import Values
from dist_swsp.config.settings import Settings

FOCUS = 4  # negatives that a sample learns from
LARGE = 2**18  # rows, from which a second array of their size costs too much memory
ADAGRAD_RATE = 0.05  # a learning rate from this up is meant for Adagrad


def default_optimizer(settings: Settings, given: Values, rows: int) -> str:
    """Choose RMSprop, unless the table is large or the user has named another optimizer or a rate for one."""
    too_fast = "train.lr" in given and settings.train.lr >= ADAGRAD_RATE
    return settings.train.optimizer if "train.optimizer" in given or too_fast or rows >= LARGE else "rmsprop"
