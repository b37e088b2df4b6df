"""What the benchmarks share: running the product as a user does, and printing tables."""

import json
import os
import platform
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import cpuinfo

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent


def hardware():
    return (
        f"{cpuinfo.get_cpu_info()['brand_raw']}, {os.cpu_count()} cores; Python {platform.python_version()}, "
        f"torch {version('torch')}, DeepSpeed {version('deepspeed')}"
    )


def timed(*command):
    """The wall-clock seconds of a command."""
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started


def train(ranks, out, *options):
    """The metrics of a run, and the seconds that the whole command took."""
    launcher = (
        [BIN / "deepspeed", "--num_gpus", ranks, ROOT / "launch/train.py"] if ranks > 1 else [BIN / "swsp", "train"]
    )
    seconds = timed(*launcher, "--out", out, *options)
    return json.loads((out / "metrics.json").read_text()), seconds


def print_table(rows):
    """A list of dicts as Markdown."""
    print()
    for cells in [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
