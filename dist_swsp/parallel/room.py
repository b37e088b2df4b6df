"""Decides how large the messages between ranks are. Their shapes must be known on the host and equal on all ranks."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dist_swsp.parallel.group import Group

SLACK, DEVIATIONS = 1.05, 4  # a capacity is this many times a measured count, plus this many times its square root


class Room:
    """Holds a capacity for each message of a training step, in the order in which the step sends them.

    While it is `measuring`, the host reads each count from the device, and the ranks agree on capacities that are large
    enough. Otherwise nothing is read. A count that exceeds its capacity is then added to `overflows`, on the device,
    and the step must be made again while measuring.
    """

    def __init__(self, group: Group) -> None:
        self.group, self.measuring = group, True
        self.capacities: list[int] = []
        self.restart()

    def restart(self) -> None:
        """Begin a step."""
        self.turn = 0
        self.overflows: Tensor | int = 0

    def exact(self, counts: Sequence[Tensor]) -> list[int]:
        """Return the largest of each count over all ranks. All ranks must call it together."""
        return self.group.max(*torch.stack(list(counts)).tolist())

    def fit(self, counts: Sequence[Tensor], limits: Sequence[int]) -> list[int]:
        """Return the capacities of a step's next messages, whose counts can never exceed the `limits`."""
        mine = slice(self.turn, self.turn + len(counts))
        self.turn = mine.stop
        if self.measuring:
            known = self.capacities[mine] or [0] * len(counts)
            self.capacities[mine] = map(min, map(grown, known, self.exact(counts), strict=True), limits, strict=False)
        for count, capacity in zip(counts, self.capacities[mine], strict=True):
            self.overflows = self.overflows + (count > capacity)
        return self.capacities[mine]


def grown(capacity: int, count: int) -> int:
    """Return a capacity that holds `count` with some room to spare, and is no smaller than it was."""
    return max(capacity, int(SLACK * count + DEVIATIONS * count**0.5) + 1)
