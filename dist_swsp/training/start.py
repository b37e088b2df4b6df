"""Turns a request into a run folder that this job alone writes: a new one, or one that is resumed."""

import logging
import shutil
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from dist_swsp.config.recipes import by_key
from dist_swsp.config.settings import Settings
from dist_swsp.core import storage
from dist_swsp.core.errors import UserError
from dist_swsp.parallel import engine
from dist_swsp.parallel.group import Group
from dist_swsp.runs import checkpoint
from dist_swsp.runs.checkpoint import Checkpoint
from dist_swsp.runs.inheritance import inherit
from dist_swsp.runs.run import Run
from dist_swsp.training import plan
from dist_swsp.training.request import EVIDENCE, LENGTH, Request, changes

log = logging.getLogger(__name__)

LOCK_WAIT = 5  # seconds for the ranks of a killed job to go
STORAGE_WAIT = 10  # seconds for a network file system to show a new file


@contextmanager
def claimed(request: Request, group: Group) -> Iterator[Run]:
    """Create or reopen the run, and hold its lock. All ranks must call it together.

    Everything that can be refused is refused before the folder is touched.
    """
    with ExitStack() as held:
        memories = _free_memory(group)
        out, settings = group.once(lambda: _claim(request, memories, held), patient=True)
        _require_shared(out, group)
        for needed in group.once(lambda: _needed_checkpoints(Run(out))):
            needed.verify(group)
        group.once(lambda: _reopen(Run(out), settings), patient=True)
        yield Run(out)


def _claim(request: Request, memories: list[tuple[str, int]], held: ExitStack) -> tuple[Path, Settings]:
    out = request.out
    if out and request.resume and Run.exists(out):
        held.enter_context(storage.lock(out, LOCK_WAIT))
    elif out:
        Run.require_room(out)
    settings, dataset = request.resolve(len(memories))
    log.info("%s", dataset.summary())
    request.warn_of_unused(settings, dataset)
    shown = "model.spaces", "model.k", "train.loss", "train.optimizer", "train.lr", "train.epochs", "train.batch_size"
    log.info("%s", " ".join(f"{key}={value}" for key, value in by_key(settings).items() if key in shown))
    if settings.model.grown:
        share = settings.train.space_lr_share
        log.info("The spaces are alike, so they grow from one. Their own rows learn at %g of the rate.", share)
    shares = plan.plan(settings, dataset, len(memories))
    plan.require_fit(settings, shares, memories)
    if run := request.stored():
        return run.path, settings
    dataset.files()  # checks them
    out = out or _new_name()
    Run.require_room(out, dataset)
    _require_disk(out, sum(share.tables for share in shares), settings.train.keep_checkpoints)
    out.mkdir(parents=True, exist_ok=True)
    held.enter_context(storage.lock(out, LOCK_WAIT))
    if Run.exists(out):
        raise UserError(f"Another job has just started {out}.")
    Run.create(out, settings, request.engine.torch_autocast.enabled, dataset)
    log.info("Writing to %s", out)
    return out, settings


def _free_memory(group: Group) -> list[tuple[str, int]]:
    """List for each rank the device or host whose memory it uses, and the bytes that are free there."""
    where = socket.gethostname() if group.device.type == "cpu" else f"{group.device} of {socket.gethostname()}"
    return group.each(lambda: (where, engine.available_memory(group.device)))


def _new_name() -> Path:
    for number in count(1):
        path = Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{number}")
        try:
            path.mkdir(parents=True)
            break
        except FileExistsError:
            if not path.exists():
                raise
    return path


def _require_disk(out: Path, size: int, kept: int) -> None:
    free = shutil.disk_usage(next(folder for folder in (out, *out.absolute().parents) if folder.exists())).free
    message = f"A checkpoint takes {plan.size(size)}, and the disk of {out} has {plan.size(free)} free."
    if size > free:
        raise UserError(f"{message} Choose another --out.")
    if (kept + 2) * size > free:  # with the best, and the one being written
        log.warning("%s A long run holds %d at once; see train.keep_checkpoints.", message, kept + 2)


def _needed_checkpoints(run: Run) -> list[Checkpoint]:
    for root in run.checkpoints, run.refit:
        for step in checkpoint.steps(root):
            run.checkpoint(root, step)  # checks its owner
    last = run.newest(run.checkpoints)
    needed = [last, run.measured(), run.newest(run.refit)] if last else []
    return list({found.path: found for found in needed if found}.values())


def _reopen(run: Run, settings: Settings) -> None:
    """Clear what killed jobs left, and the results that further training will replace."""
    last, changed = run.newest(run.checkpoints), changes(run.settings, settings).keys()
    trains_on = LENGTH & changed or not (last and last.progress["finished"])
    if trains_on or EVIDENCE in changed:
        outdated = [run.checkpoint(run.refit, step).path for step in checkpoint.steps(run.refit)] if trains_on else []
        run.metrics.unlink(missing_ok=True)
        for folder in outdated + [run.evidence] * run.evidence.exists():
            storage.remove_folder(folder)
    if changed:
        run.replace_settings(settings)
    for folder in run.path, run.checkpoints, run.refit, run.evidence:
        storage.remove_scratch(folder)
    if not run.metrics.exists() or (run.wants_refit() and not run.has_refit()):
        inherit(run)


def _require_shared(out: Path, group: Group) -> None:
    """Check that the ranks share the run's folder: each writes a file there, and must see those of all others."""
    token = group.once(lambda: uuid.uuid4().hex)
    probes = [out / f".probe-{token}-{rank}" for rank in range(group.size)]

    def require(paths: list[Path]) -> None:
        deadline = time.monotonic() + STORAGE_WAIT
        while not all(path.exists() for path in paths):
            if time.monotonic() > deadline:
                raise UserError(
                    f"Rank {group.rank} on {socket.gethostname()} does not see the same {out.absolute()} as the rest. "
                    "--out must be on storage that all hosts share, under one path."
                )
            time.sleep(0.2)

    try:
        group.each(lambda: require([out / "settings.json"]))
        group.each(probes[group.rank].touch)
        group.each(lambda: require(probes))
    finally:
        probes[group.rank].unlink(missing_ok=True)
