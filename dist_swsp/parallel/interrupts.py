"""Handles requests to stop: SIGTERM, Ctrl-C, and the death of the launcher."""

import os
import re
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

lazy import psutil

from dist_swsp.core.errors import UserError

LAUNCHER = r"deepspeed(\.launcher\.\w+)?|ds|torchrun|torch\.distributed\.run|mpi(run|exec).*|hydra_.*|[op]rte(d|run)"


class Stopped(UserError):
    """The job was asked to stop by the signal with this number."""

    def __init__(self, number: int, advice: str = "") -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}. {advice}".strip())
        self.number, self.exit_code = number, 128 + number  # type: ignore[misc]


class Interrupts:
    """Turns a signal into Stopped: at once, or within `deferred` at a point where all ranks can stop together."""

    def __init__(self) -> None:
        self.received = 0  # the first signal's number
        self._deferring = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Handle SIGINT and SIGTERM within a block."""
        before = {number: signal.signal(number, self._receive) for number in _signals()}
        try:
            yield
        except Exception as error:
            if self.received and not isinstance(error, UserError):  # libraries wrap what a handler raises
                raise Stopped(self.received) from None
            raise
        finally:
            for number, handler in before.items():  # after a request, repeats must not cut the exit short
                signal.signal(number, signal.SIG_IGN if self.received else handler)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Only note a signal within a block. `Group.check` then raises Stopped on all ranks."""
        self._deferring = True
        try:
            yield
        finally:
            self._deferring = False

    def _receive(self, number: int, _: object) -> None:
        if not self.received:  # a launcher passes on a Ctrl-C that the terminal has already sent
            self.received = number
            if not self._deferring:
                raise Stopped(number)


@contextmanager
def handlers_restored() -> Iterator[None]:
    """Restore the signal handlers after a block, and turn a stop by Ctrl-C into KeyboardInterrupt.

    It is for a process that lives on after a request to stop, such as a notebook's.
    """
    before = {number: signal.getsignal(number) for number in _signals()}
    try:
        yield
    except Stopped as stop:
        if stop.number == signal.SIGINT:
            raise KeyboardInterrupt(stop.message) from None
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _signals() -> list[signal.Signals]:
    """List the signals to handle. There are none outside the main thread, which alone can set handlers."""
    return [signal.SIGINT, signal.SIGTERM] if threading.current_thread() is threading.main_thread() else []


def follow_launcher() -> None:
    """Send this process SIGTERM when a launcher above it is gone. `deepspeed` alone dies without telling its ranks."""
    parents = psutil.Process().parents()
    launchers = list(takewhile(_is_launcher, parents))
    # `deepspeed` starts the ranks through a helper, which the first process adopts if `deepspeed` died meanwhile.
    orphaned = len(launchers) == 1 and launchers[0].ppid() == 1 and "deepspeed.launcher.launch" in _words(launchers[0])

    def watch() -> None:
        while not orphaned and all(map(_alive, launchers)):
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    if launchers:
        threading.Thread(target=watch, name="follow-launcher", daemon=True).start()


def _words(process: psutil.Process) -> list[str]:
    """Return the start of a process's command line, enough to cover `python -u -m module`."""
    try:
        return [Path(word).name for word in process.cmdline()[:4]]
    except psutil.Error:
        return []


def _is_launcher(process: psutil.Process) -> bool:
    return any(re.fullmatch(LAUNCHER, word) for word in _words(process))


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
