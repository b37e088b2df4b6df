"""The ranks of a job and the collective operations between them."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, distributed

from dist_swsp.core.errors import UserError
from dist_swsp.parallel.interrupts import Interrupts, Stopped
from dist_swsp.parallel.outboxes import Outboxes

HEARTBEAT = 0.5  # seconds


@dataclass
class Group:
    """The ranks of a job. All must make the same calls in the same order. A group of one never communicates."""

    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    interrupts: Interrupts = field(default_factory=Interrupts)
    comm: Any = None  # deepspeed.comm, which a group of one need not import
    experts: Any = None  # the expert-parallel process group, for tensors on the device
    control: Any = None  # a gloo process group, for flags and objects on the host
    timeout: float = math.inf  # seconds
    progress_at: float = 0.0
    bytes_sent: int = 0  # to other ranks, by all_to_all
    collectives: int = 0  # that this rank has taken part in
    outboxes: Outboxes | None = None
    looped: bool = False  # has a group of one send everything to itself, to check the exchange on one device

    @property
    def alone(self) -> bool:
        """Whether rows and samples stay where they are, with no exchange."""
        return self.size == 1 and not self.looped

    def share_memory(self) -> None:
        """Exchange through shared memory from now on, if all ranks are on one host and can reach it."""
        try:
            outboxes = Outboxes(self.rank, self.size, self.timeout)
        except AttributeError, OSError:  # only Linux has what they are made of
            self.each(lambda: None)
            return
        addresses: list[Any] = self.each(lambda: outboxes.address)
        if all(addresses) and all(self.each(lambda: outboxes.open(addresses))):
            self.outboxes = outboxes
        outboxes.withdraw()

    def all_to_all(self, messages: list[Tensor]) -> list[Tensor]:
        """Send row r of each message to rank r, and return the messages with row r from rank r.

        The messages travel as one. They must have one type, and the same shapes on all ranks. They may be overwritten.
        """
        self.bytes_sent += sum(message.nbytes for message in messages) * (self.size - 1) // self.size
        return self._all_to_all(messages)

    def sum(self, values: Tensor) -> Tensor:
        """Return the sum over all ranks. Its gradient reaches this rank's term."""
        if self.alone:
            return values
        if self.outboxes:
            total = self.gather(values.detach()).sum(0)
        else:
            self.collectives += 1
            self.comm.all_reduce(total := values.detach().clone(), group=self.experts)
        return total + (values - values.detach()) if values.requires_grad else total

    def gather(self, values: Tensor) -> Tensor:
        """Return the values of all ranks, stacked. They must have the same shape everywhere."""
        return values[None] if self.size == 1 else self._all_to_all([torch.stack([values] * self.size)])[0]

    def max(self, *numbers: int) -> list[int]:
        """Return the largest of each number over all ranks. It does not wait for a GPU."""
        if self.size == 1:
            return list(numbers)
        largest = torch.tensor(numbers, dtype=torch.int64)
        if self.outboxes:
            return self.gather(largest).amax(0).tolist()
        self.collectives += 1
        distributed.all_reduce(largest, distributed.ReduceOp.MAX, self.control)
        return largest.tolist()

    def check(self) -> None:
        """Raise Stopped on all ranks if any has been asked to stop."""
        if number := self.max(self.interrupts.received)[0]:
            raise Stopped(number)

    def each[T](self, action: Callable[[], T], patient: bool = False) -> list[T]:
        """Run `action` on every rank and return all results. A user's mistake on any rank stops them all.

        It must not communicate. A heartbeat keeps the other ranks waiting for as long as it calls `tick` within every
        timeout or, if they are `patient`, for as long as the process lives.
        """
        if self.size == 1:
            return [action()]
        done, helper = threading.Event(), ThreadPoolExecutor(1, "heartbeat")
        self.tick()
        beating = helper.submit(self._beat, done, math.inf if patient else self.timeout)
        outcome: tuple[T | None, str | None]
        try:
            outcome = action(), None
        except (UserError, OSError) as error:
            outcome = None, str(error)
        finally:
            done.set()
            helper.shutdown(wait=False)
        beating.result()
        outcomes: list[Any] = [None] * self.size
        distributed.all_gather_object(outcomes, outcome, group=self.control)
        for _, message in outcomes:
            if message is not None:
                raise UserError(message)
        return [result for result, _ in outcomes]

    def once[T](self, action: Callable[[], T], patient: bool = False) -> T:
        """Run `action` on the first rank and return its result on all."""
        results: list[Any] = self.each(lambda: action() if self.rank == 0 else None, patient)
        return results[0]

    def tick(self) -> None:
        """Note that a long action has made progress, so that the other ranks keep waiting for it."""
        self.progress_at = time.monotonic()

    def _beat(self, done: threading.Event, timeout: float) -> None:
        anyone = 1
        while anyone:
            busy = not done.wait(HEARTBEAT)
            stuck = busy and time.monotonic() - self.progress_at > timeout
            anyone, stalled = self.max(busy, self.rank if stuck else -1)
            if stalled >= 0:
                raise UserError(f"Rank {stalled} stalled: its work made no progress for --timeout {timeout:g} seconds.")

    def _all_to_all(self, messages: list[Tensor]) -> list[Tensor]:
        self.collectives += 1
        if self.outboxes and self.outboxes.exchange(messages):
            return messages
        sizes = [message.numel() // self.size for message in messages]
        packed = torch.cat([message.view(self.size, size) for message, size in zip(messages, sizes, strict=True)], 1)
        self.comm.all_to_all_single(arrived := torch.empty_like(packed), packed, group=self.experts)
        return [
            part.reshape(one.shape).contiguous() for part, one in zip(arrived.split(sizes, 1), messages, strict=True)
        ]
