"""Joins the ranks that deepspeed, torchrun or mpirun started, and ends the job when one of them is lost."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dist_swsp.errors import UserError
from dist_swsp.parallel.interrupts import Interrupts, follow_launcher

if TYPE_CHECKING:
    from dist_swsp.parallel.group import Group

TIMEOUT = 240  # seconds; launchers take up to 30 more to kill a stalled rank
MPI_SIZES = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"


@contextmanager
def joined(timeout: float = TIMEOUT, engine: bool = True) -> Iterator["Group"]:
    """This process's group. Without a launcher that is a group of one, which starts DeepSpeed only for an `engine`.

    A process that is one of several ranks exits when the block ends.
    """
    interrupts = Interrupts()
    if "WORLD_SIZE" not in os.environ and any(int(os.environ.get(name, 1)) > 1 for name in MPI_SIZES):
        _discover_mpi()
    with _leaving_at_once(timeout), interrupts.listening():
        follow_launcher()  # before the slow imports
        if engine or _launched():
            from dist_swsp.parallel.engine import connect

            yield connect(timeout, interrupts)
        else:
            from dist_swsp.parallel.group import Group

            yield Group(interrupts=interrupts)


def _launched() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


@contextmanager
def _leaving_at_once(timeout: float) -> Iterator[None]:
    """Exit without the libraries' farewells: they wait for lost ranks, and gloo's threads can abort a finished job."""
    if not _launched():
        yield
        return
    code, message = 0, ""
    try:
        yield
    except (UserError, OSError) as error:
        code, message = getattr(error, "exit_code", 1), f"Error: {error}\n"
    except RuntimeError as error:
        if "gloo" not in str(error).lower() and not type(error).__name__.startswith("Dist"):
            raise
        code = 1
        message = (
            f"Error: Rank {os.environ['RANK']} on {socket.gethostname()} lost another rank: it died, or did not answer "
            f"within --timeout {timeout:g} seconds. --resume continues from the last checkpoint. "
            f"({str(error).splitlines()[0][-200:]})\n"
        )
    try:
        sys.stdout.flush()
        print(message, end="", file=sys.stderr, flush=True)
        if not code and (mpi := sys.modules.get("mpi4py.MPI")):
            mpi.Finalize()
    finally:
        os._exit(code)


def _discover_mpi() -> None:
    """Set the variables that the other launchers set. MPI is used for nothing else."""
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
