"""What the benchmarks share: running the product as a user does, and printing tables."""

import json
import os
import platform
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import cpuinfo

from dist_swsp.studies.markdown import table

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


# A process starts with its parent's peak, so commands are started by this small one.
PARENT = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("", time.perf_counter() - started, 1024 * usage.ru_maxrss)
sys.exit(status != 0)
"""


def measured(*command, **environment):
    with tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-S", "-c", PARENT, *map(str, command)]
        failed = subprocess.call(command, stdout=log, stderr=log, env=os.environ | environment)
        log.seek(0)
        if failed:
            sys.exit(log.read())
        output, seconds, peak = log.read().rsplit(" ", 2)
        return Measured(float(seconds), int(peak), output)


def train_command(ranks, out, *options):
    """Return a command that trains only the embeddings, unless the options have train.evidence=true."""
    options = "train.evidence=false", *options
    launcher = [BIN / "deepspeed", "--num_gpus", ranks, ROOT / "launch/train.py"]
    return list(map(str, [*(launcher if ranks > 1 else [BIN / "swsp", "train"]), "--out", out, *options]))


def train(ranks, out, *options, **environment):
    """Run `swsp train`, and return the run's metrics and what `measured` reports for the whole command."""
    done = measured(*train_command(ranks, out, *options), **environment)
    return json.loads((out / "metrics.json").read_text()), done


def mib(size):
    return f"{size / 2**20:,.0f}"


def print_table(rows, turned=False):
    """Print a list of dicts as a Markdown table. Each dict is a row, or with `turned` a column."""
    lines = [list(rows[0]), *([row.get(key, "") for key in rows[0]] for row in rows)]
    head, *body = zip(*lines, strict=True) if turned else lines
    print(f"\n{table(head, body)}", flush=True)
