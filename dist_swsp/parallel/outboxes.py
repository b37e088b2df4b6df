"""An all-to-all through shared memory, for CPU ranks on one host. Gloo's sockets and threads take several times longer.

A rank writes its rows to its own outbox, and tells each other rank through a pipe where to read them.
"""

import ctypes
import mmap
import os
import select
import uuid
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.distributed import DistError

SIZE = 2**26  # bytes that a rank can send at once; only the pages that get used take memory
SPINS = 2000  # tries, of a microsecond each, before a rank that waits goes to sleep and lets its caches cool
CLOSE_ON_EXEC = 1
NUMBER = 8  # bytes in a message


class Address(NamedTuple):
    """Tells other processes where to find a rank's outbox and pipes."""

    files: Path  # of the process
    name: str  # tells its outbox from a file of another host's process
    outbox: int
    pipes: list[int]  # one for each rank to write to


class Outboxes:
    """The ranks' shared buffers. They are files with no name, which only their user can open and no crash leaves."""

    def __init__(self, rank: int, size: int, timeout: float) -> None:
        self.rank, self.timeout, self.turn, name = rank, timeout, 0, f"swsp-{uuid.uuid4().hex}"
        self.others = [other for other in range(size) if other != rank]
        outbox = ctypes.CDLL(None).memfd_create(name.encode(), CLOSE_ON_EXEC)  # conda's Python lacks os.memfd_create
        self.read_ends, ends = zip(*(os.pipe() for _ in range(size)), strict=True)
        self.address = Address(Path(f"/proc/{os.getpid()}/fd"), name, outbox, list(ends))
        os.ftruncate(self.address.outbox, 2 * SIZE)  # two halves take turns: one may be read while the other is written
        self.boxes: list[np.ndarray] = []
        self.write_ends: list[int] = []

    def open(self, addresses: Sequence[Address]) -> bool:
        """Map all ranks' outboxes. Return False if any is on another host or out of reach."""
        try:
            for files, name, outbox, pipes in addresses:
                if name not in str((files / str(outbox)).readlink()):
                    return False
                with (files / str(outbox)).open("r+b") as file:
                    self.boxes.append(np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8).reshape(2, SIZE))
                self.write_ends.append(os.open(files / str(pipes[self.rank]), os.O_WRONLY))
        except OSError:
            return False
        return True

    def withdraw(self) -> None:
        """Close this rank's spare descriptors once all ranks have opened, so that a pipe ends when its writer dies."""
        for descriptor in [self.address.outbox, *self.address.pipes]:
            os.close(descriptor)

    def exchange(self, rows: Tensor, arrived: Tensor, sent: list[int], received: list[int]) -> bool:
        """Fill `arrived`, or return False if some rank's rows do not fit. All ranks must call it together."""
        outgoing, incoming, self.turn = _pieces(rows, sent), _pieces(arrived, received), 1 - self.turn
        starts = [0, *accumulate(len(outgoing[other]) for other in self.others)]
        fits = starts[-1] <= SIZE
        try:
            for other, (start, stop) in zip(self.others, pairwise(starts), strict=True):
                if fits:
                    self.boxes[self.rank][self.turn, start:stop] = outgoing[other]
                os.write(self.write_ends[other], (start if fits else SIZE + 1).to_bytes(NUMBER))
        except BrokenPipeError:
            raise DistError(f"rank {other} has gone") from None
        incoming[self.rank][:] = outgoing[self.rank]
        for other in self.others:
            if (start := self._receive_offset(other)) <= SIZE:
                incoming[other][:] = self.boxes[other][self.turn, start : start + len(incoming[other])]
            fits &= start <= SIZE
        return fits

    def _receive_offset(self, rank: int) -> int:
        waiting = select.poll()
        waiting.register(self.read_ends[rank], select.POLLIN)
        for _ in range(SPINS):
            if waiting.poll(0):
                break
            os.sched_yield()
        if not waiting.poll(min(1000 * self.timeout, 2**31 - 1)):
            raise DistError(f"rank {rank} is silent")
        if not (message := os.read(self.read_ends[rank], NUMBER)):
            raise DistError(f"rank {rank} has gone")
        return int.from_bytes(message)


def _pieces(rows: Tensor, counts: list[int]) -> list[np.ndarray]:
    """Split rows into the bytes for each rank."""
    values = rows.numpy(force=True)
    return [values[start:stop].reshape(-1).view(np.uint8) for start, stop in pairwise([0, *accumulate(counts)])]
