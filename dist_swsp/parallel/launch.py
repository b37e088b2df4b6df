"""Joins the ranks that deepspeed, torchrun or mpirun started, and ends the job when one of them is lost."""

import atexit
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from dist_swsp.core.errors import UserError
from dist_swsp.parallel.interrupts import Interrupts, follow_launcher

if TYPE_CHECKING:
    from dist_swsp.parallel.group import Group

TIMEOUT = 240  # seconds; launchers take up to 30 more to kill a stalled rank
FAREWELL = 30  # seconds that a script whose training failed may take to exit, once its last line has run
MPI_SIZES = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"


@contextmanager
def joined(timeout: float = TIMEOUT, engine: bool = True) -> Iterator[Group]:
    """Yield this process's group. Without a launcher it is a group of one, which starts DeepSpeed only for `engine`.

    It is for commands: a process that is one of several ranks exits when the block ends.
    """
    _discover_mpi()
    with _leaving_at_once() if _launched() else nullcontext(), _connected(timeout, engine) as group:
        yield group


@contextmanager
def joined_by_script() -> Iterator[Group]:
    """Join as `joined` does, for a script that goes on afterwards. An error, such as a lost rank, is an exception.

    No exception can reach a rank that is blocked on its GPU, so that process is ended with a message.
    """
    _discover_mpi()
    atexit.unregister(_limit_farewell)
    try:
        with _connected(TIMEOUT, engine=True, script=True) as group:
            yield group
    except BaseException:
        if _launched():
            atexit.register(_limit_farewell)
        raise


def _launched() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


@contextmanager
def _connected(timeout: float, engine: bool, script: bool = False) -> Iterator[Group]:
    """Yield the group while watching for signals and lost ranks, and turn their errors into plain messages."""
    interrupts = Interrupts()
    try:
        with interrupts.listening():
            follow_launcher()  # before the slow imports
            if engine or _launched():
                from dist_swsp.parallel.engine import connect, watched

                group = connect(timeout, interrupts)
                with watched(group, script):
                    yield group
            else:
                from dist_swsp.parallel.group import Group

                yield Group(interrupts=interrupts)
    except RuntimeError as error:
        if _launched():
            from dist_swsp.parallel.watchdog import explain

            if message := explain(error, timeout):
                raise UserError(message) from None
        raise


def _limit_farewell() -> None:
    """Have the system end this process if, on its way out, a library waits for a rank that is lost."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(FAREWELL)


@contextmanager
def _leaving_at_once() -> Iterator[None]:
    """Exit after the block, skipping the libraries' clean-up. It waits for lost ranks, and can abort a finished job."""
    code, message = 0, ""
    try:
        yield
    except (UserError, OSError) as error:
        code, message = getattr(error, "exit_code", 1), f"Error: {error}\n"
    try:
        sys.stdout.flush()
        print(message, end="", file=sys.stderr, flush=True)
        if not code and (mpi := sys.modules.get("mpi4py.MPI")):
            mpi.Finalize()
    finally:
        os._exit(code)


def _discover_mpi() -> None:
    """Under MPI, set the variables that the other launchers set. MPI is used for nothing else."""
    if "WORLD_SIZE" in os.environ or all(int(os.environ.get(name, 1)) <= 1 for name in MPI_SIZES):
        return
    try:
        from mpi4py import MPI
    except ImportError:
        raise UserError("Starting under MPI needs mpi4py: pip install mpi4py") from None
    world = MPI.COMM_WORLD
    local = world.Split_type(MPI.COMM_TYPE_SHARED)
    with socket.socket() as probe:
        probe.bind(("", 0))
        address = "127.0.0.1" if local.size == world.size else socket.gethostname()
        address, port = world.bcast((address, probe.getsockname()[1]))
    found = {"RANK": world.rank, "WORLD_SIZE": world.size, "LOCAL_RANK": local.rank, "LOCAL_SIZE": local.size}
    for name, value in (found | {"MASTER_ADDR": address, "MASTER_PORT": port}).items():
        os.environ.setdefault(name, str(value))
