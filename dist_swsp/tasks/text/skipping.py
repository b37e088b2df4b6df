"""Finds the lines that give no sample, and says why."""

from collections import Counter

import numpy as np

from dist_swsp.config.settings import DataSettings
from dist_swsp.tasks.text.examples import Examples
from dist_swsp.tasks.text.files import Block


class Skipped:
    """Counts the lines that are left out for each reason, and remembers where the first one is."""

    def __init__(self) -> None:
        self.counts, self.first = Counter[str](), dict[str, str]()

    def sift(self, block: Block, examples: Examples, settings: DataSettings, held_out: np.ndarray) -> np.ndarray:
        """Return a mask of the usable lines. A `held_out` line with no known word is kept, and counts as a miss."""
        inputs, noun = examples.count(examples.bags == 0), "document" if settings.documents else "label"
        reasons = {"are empty": np.bincount(block.tokens.line, minlength=len(examples)) == 0}
        if not settings.pairs_bags:
            reasons["have fewer than two known words"] = inputs < 2
        elif settings.pairing != "input":
            reasons[f"have fewer than two known {noun}s"] = examples.others < 2
        else:
            reasons |= {f"have no known {noun}": examples.others < 1, "have no known word": (inputs < 1) & ~held_out}
        usable = np.ones(len(examples), bool)
        for reason, lines in reasons.items():
            if len(found := np.flatnonzero(lines & usable)):
                self.counts[reason] += len(found)
                self.first.setdefault(reason, block.where(found[0]))
            usable &= ~lines
        return usable

    def sentences(self) -> list[str]:
        """Return a sentence for the summary about each reason."""
        return [
            f"Lines left out because they {reason}: {count:,}, the first at {self.first[reason]}"
            for reason, count in self.counts.items()
        ]
