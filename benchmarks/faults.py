"""Kills a two-rank job 20 times, fills its disk and truncates a shard. It must still end as an unbroken run does.

python benchmarks/faults.py    (as root, to mount the small disk)
"""

import filecmp
import os
import random
import re
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from common import hardware, print_table, train, train_command

from dist_swsp.core.storage import PARTIAL
from dist_swsp.runs import checkpoint

KILLS = 20
OPTIONS = ["--resume", "train.max_steps=2000", "train.checkpoint_every=10"]


def newest(run):
    return max(checkpoint.steps(run / "checkpoints"), default=0)


def attempt(run, fault=None):
    """Run the command, with a fault, until all its processes are gone. Returns its exit code and its log."""
    before = newest(run)
    with tempfile.TemporaryFile("w+") as log:
        job = psutil.Popen(train_command(2, run, *OPTIONS), stdout=log, stderr=log, start_new_session=True)
        family = fault(job) if fault else []
        code = job.wait(600)
        while any(map(alive, family)):
            time.sleep(0.1)
        log.seek(0)
        text = log.read()
    for step in re.findall(r"Resuming from \S+step-(\d+)", text):
        assert int(step) == before, text
    assert newest(run) >= before
    return code, text


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def kill(run, rng, moment, victim):
    def fault(job):
        before = newest(run)
        if moment == "start-up":
            time.sleep(rng.uniform(3, 6))
        else:
            while newest(run) == before:
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 1))
        while moment == "a save" and not list((run / "checkpoints").glob(f".step-{newest(run) + 10}.*{PARTIAL}/*.npy")):
            time.sleep(0.001)
        family = job.children(recursive=True)
        ranks = [process for process in family if "RANK" in process.environ()]
        if victim == "everything" or not ranks:
            os.killpg(job.pid, signal.SIGKILL)
        else:
            (rng.choice(ranks) if victim == "a rank" else job).kill()
        return family

    return fault


def main(disk):
    rng, run, rows = random.Random(0), disk / "run", []

    def note(fault, outcome):
        rows.append({"Fault": fault, "Outcome": outcome, "Newest checkpoint": newest(run)})

    train(2, disk / "unbroken", *OPTIONS)
    for number in range(KILLS):
        moment = "start-up" if number % 7 == 0 else rng.choice(["training", "a save"])
        victim = rng.choice(["everything", "a rank"] + ["the launcher"] * (moment == "training"))
        code, _ = attempt(run, kill(run, rng, moment, victim))
        assert code
        note(f"SIGKILL to {victim} in {moment}", f"{len(list(run.glob(f'**/*{PARTIAL}')))} unfinished folders left")

    def fill(job):
        before = newest(run)
        while newest(run) == before:
            time.sleep(0.01)
        while job.poll() is None:  # again and again, since pruning frees room
            with suppress(OSError), (disk / "filler").open("ab", buffering=0) as filler:
                while filler.write(bytes(2**20)):
                    pass
            time.sleep(0.01)
        return []

    code, log = attempt(run, fill)
    assert code and "No space left" in log, log
    note("A full disk", re.findall(r"Error: (.*)", log)[-1].replace(str(disk), ""))
    (disk / "filler").unlink()

    damaged = checkpoint.folder(run / "checkpoints", newest(run))
    os.truncate(shard := damaged / "space1.entities.vector.0-of-2.npy", 1000)
    code, log = attempt(run)
    assert code and shard.name in log, log
    shutil.rmtree(damaged)
    note("A truncated shard", "named; its checkpoint removed by hand")

    assert attempt(run)[0] == 0
    found, expected = (checkpoint.folder(path / "checkpoints", newest(path)) for path in (run, disk / "unbroken"))
    arrays = [path.name for path in expected.glob("*.npy")]
    assert filecmp.cmpfiles(found, expected, arrays, shallow=False)[0] == arrays
    note("None", f"finished; all {len(arrays)} arrays equal the unbroken run's, bit for bit")
    print_table(rows)


if __name__ == "__main__":
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", folder], check=True)
        try:
            main(Path(folder))
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)
