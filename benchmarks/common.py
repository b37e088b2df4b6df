"""What the benchmarks share: running the product as a user does, and printing tables."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import cpuinfo

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent
TUNED_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}  # as ours, for peers


def hardware():
    return (
        f"{cpuinfo.get_cpu_info()['brand_raw']}, {os.cpu_count()} cores; Python {platform.python_version()}, "
        f"torch {version('torch')}, DeepSpeed {version('deepspeed')}"
    )


class Measured(NamedTuple):
    seconds: float  # by the wall clock
    peak: int  # resident bytes of the largest process
    output: str


def measured(*command, **environment):
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        log.seek(0)
        if status:
            sys.exit(log.read())
        return Measured(seconds, 1024 * usage.ru_maxrss, log.read())


def train_command(ranks, out, *options):
    launcher = [BIN / "deepspeed", "--num_gpus", ranks, ROOT / "launch/train.py"]
    return list(map(str, [*(launcher if ranks > 1 else [BIN / "swsp", "train"]), "--out", out, *options]))


def train(ranks, out, *options, **environment):
    """The metrics of a run, and the measures of the whole command."""
    done = measured(*train_command(ranks, out, *options), **environment)
    return json.loads((out / "metrics.json").read_text()), done


def mib(size):
    return f"{size / 2**20:,.0f}"


def print_table(rows, turned=False):
    """A list of dicts as Markdown. If it is `turned`, each is a column."""
    lines = [list(rows[0]), *([row.get(key, "") for key in rows[0]] for row in rows)]
    head, *body = zip(*lines, strict=True) if turned else lines
    print()
    for cells in [head, ["---"] * len(head), *body]:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
