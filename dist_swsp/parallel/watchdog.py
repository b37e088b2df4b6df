"""Ends a rank that would otherwise wait for ever because another is dead or stalled.

Under NCCL a collective returns at once, and the host blocks later, in a read from the device. No timeout ends that
wait if the collective is part of a CUDA graph. So a thread on each rank compares notes with the others, over a gloo
group of its own.
"""

import _thread
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import distributed

from dist_swsp.parallel.group import HEARTBEAT, Group

GRACE = 2  # seconds in which the main thread may notice a fault itself, and end in good order
PROBE = signal.SIGURG  # nothing else uses it, and it is ignored by default
COMPILERS = "numba.core", "torch._dynamo.convert_frame", "torch._inductor.compile_fx", "triton"
RESUME = "--resume continues from the last checkpoint."


class Watchdog:
    """Watches the ranks of a group from a thread, which talks to the others over the gloo group `channel`.

    The job has stalled if, for a whole timeout, some rank has been blocked in one call and none has made progress.
    A collective, a `Group.tick` and compiling all count as progress.
    """

    def __init__(self, group: Group, channel: Any, script: bool) -> None:
        """A `script` is ended only when it is too late for an exception to reach it."""
        self.group, self.channel, self.script = group, channel, script
        self.leaving, self.failed = threading.Event(), False
        self.heard_at = time.monotonic()  # from all ranks
        self.unanswered: dict[int, float] = {}  # when the main thread was sent a probe that it has yet to handle

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch within a block, until any rank has finished it. All ranks must enter it, in their main threads."""
        before = signal.signal(PROBE, self.unanswered.pop)  # a builtin, so torch.compile never tries to trace it
        thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        thread.start()
        try:
            yield
        except BaseException:
            self.failed = True
            raise
        finally:
            self.leaving.set()
            thread.join(GRACE if self.failed else None)  # it tells the others, lest they take this rank for dead
            signal.signal(PROBE, before)

    def _watch(self) -> None:
        if not (fault := self._next_fault()):
            return
        late = self.group.timeout + GRACE  # by then, a wait in gloo would have raised an exception
        while not self.leaving.wait(HEARTBEAT):
            blocked, silent = self._seconds_blocked(), time.monotonic() - self.heard_at
            if blocked > late or (not self.script and (blocked > GRACE or silent > late)):
                try:
                    os.write(2, f"Error: {fault}\n".encode())  # the main thread may hold the lock of sys.stderr
                finally:
                    os._exit(1)

    def _next_fault(self) -> str | None:
        """Compare notes with the other ranks until there is a fault to describe, or one of them has finished."""
        group, marks, progress_at = self.group, None, 0.0
        while True:
            leaving = self.leaving.wait(HEARTBEAT)
            if marks != (marks := (group.collectives, group.progress_at)) or _is_compiling():
                progress_at = time.monotonic()
            active, blocked = time.monotonic() - progress_at < group.timeout, self._seconds_blocked() > group.timeout
            failed_rank = group.rank if leaving and self.failed else -1
            notes = torch.tensor([active, blocked, leaving, failed_rank], device="cpu")
            try:
                distributed.all_reduce(notes, distributed.ReduceOp.MAX, self.channel)
            except RuntimeError as error:
                return _lost(error, group.timeout)
            any_active, any_blocked, any_leaving, failed_rank = notes.tolist()
            if failed_rank >= 0:
                return f"{_this_rank()} cannot go on, because rank {failed_rank} has stopped with an error. {RESUME}"
            if any_leaving:
                return None
            if any_blocked and not any_active:
                return (
                    f"The job stalled: no rank made progress for --timeout {group.timeout:g} seconds. "
                    f"{_this_rank()} was {_whereabouts()}. {RESUME}"
                )
            self.heard_at = time.monotonic()

    def _seconds_blocked(self) -> float:
        """Return how long the main thread has been in one call. Python handles a signal only between such calls."""
        asked_at = self.unanswered.setdefault(PROBE, time.monotonic())
        _thread.interrupt_main(PROBE)  # it only sets a flag, and interrupts no system call
        return time.monotonic() - asked_at


def explain(error: RuntimeError, timeout: float) -> str | None:
    """Return a plain message for an error of the communication between ranks, or None for any other error."""
    text = str(error)
    if "NCCL" in text and (isinstance(error, distributed.DistBackendError) or "nccl error" in text.lower()):
        return f"{_this_rank()} got an error from NCCL. NCCL_DEBUG=INFO shows more. {RESUME}\n{text}"
    return _lost(error, timeout) if "gloo" in text.lower() or isinstance(error, distributed.DistError) else None


def _lost(error: RuntimeError, timeout: float) -> str:
    return (
        f"{_this_rank()} lost another rank: it died, or did not answer within --timeout {timeout:g} seconds. "
        f"{RESUME} ({str(error).splitlines()[0][-200:]})"
    )


def _this_rank() -> str:
    return f"Rank {os.environ['RANK']} on {socket.gethostname()}"


def _main_stack() -> list[tuple[str, int]]:
    """List the module and the line of each call that the main thread is in, the innermost first."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    return [(call.f_globals.get("__name__", ""), line) for call, line in traceback.walk_stack(frame)] if frame else []


def _is_compiling() -> bool:
    return any(module.startswith(COMPILERS) for module, _ in _main_stack())


def _whereabouts() -> str:
    return "in " + ", called from ".join(f"{module}:{line}" for module, line in _main_stack()[:3])
