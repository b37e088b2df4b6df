"""Times each command and a checkpoint: python benchmarks/commands.py FOLDER_OF_SPLITS [...]"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import BIN, hardware, measured, print_table, train_command

from dist_swsp.parallel.group import Group
from dist_swsp.runs import checkpoint
from dist_swsp.runs.run import Run
from dist_swsp.training.optimizers import TableOptimizer

QUERIES = 1000


def first_step(data, out, **environment):
    """Return the seconds from a launch to the end of the first step, when its checkpoint begins."""
    command = train_command(1, out, "--data", data, "adapt=false", "train.max_steps=2", "train.checkpoint_every=1")
    started = time.perf_counter()
    with subprocess.Popen(["env", *map("=".join, environment.items()), *command], stderr=subprocess.DEVNULL) as job:
        while not (out / "checkpoints").exists() and job.poll() is None:
            time.sleep(0.01)
        seconds = time.perf_counter() - started
        job.kill()
    return seconds


def saving_and_loading(run, folder):
    group = Group()
    model = run.problem().new_model(group)
    model.allocate()
    TableOptimizer(model.tables, run.settings.train)
    started, source = time.perf_counter(), run.measured()
    source.verify(group)
    source.load(model.tables, {})
    loaded = time.perf_counter()
    checkpoint.save(folder, model.tables, {}, {}, group)
    return {"Save a checkpoint": time.perf_counter() - loaded, "Check and load it": loaded - started}


def times(raw, run=None):
    """Time each command with five spaces. `run` is a run that was already trained on this data, if there is one."""
    with tempfile.TemporaryDirectory() as name:
        scratch, swsp = Path(name), BIN / "swsp"
        found = {"`prepare`": measured(swsp, "prepare", raw, "--out", scratch / "data").seconds}
        found["Launch to first step"] = first_step(scratch / "data", scratch / "first")
        found["The same, compiling"] = first_step(scratch / "data", scratch / "cold", NUMBA_CACHE_DIR=name)
        if not run:
            measured(
                *train_command(
                    1, run := scratch / "run", "--data", scratch / "data", "adapt=false", "train.max_steps=100"
                )
            )
        dataset = Run(run).dataset
        heads, (relation,) = (
            dataset.names("entities", range(min(QUERIES, dataset.entities))),
            dataset.names("relations", [0]),
        )
        (scratch / "queries").write_text("".join(f"{heads[i % len(heads)]}\t{relation}\t?\n" for i in range(QUERIES)))
        found["`eval`"] = measured(swsp, "eval", run).seconds
        found["`predict`, one"] = measured(swsp, "predict", run, "--head", heads[0], "--relation", relation).seconds
        found[f"`predict`, {QUERIES:,}"] = measured(swsp, "predict", run, "--queries", scratch / "queries").seconds
        found |= saving_and_loading(Run(run), scratch / "saved")
        found["`--help`"] = measured(swsp, "--help").seconds
    return {name: f"{seconds:.2f}" for name, seconds in found.items()}


if __name__ == "__main__":
    print(hardware())
    print_table([{"Seconds": Path(raw).name, **times(Path(raw))} for raw in sys.argv[1:]], turned=True)
