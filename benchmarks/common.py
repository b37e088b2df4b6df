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

import cpuinfo

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent


def hardware():
    return (
        f"{cpuinfo.get_cpu_info()['brand_raw']}, {os.cpu_count()} cores; Python {platform.python_version()}, "
        f"torch {version('torch')}, DeepSpeed {version('deepspeed')}"
    )


def measured(*command):
    """The wall-clock seconds of a command, and the peak resident bytes of its largest process."""
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read())
        return time.perf_counter() - started, 1024 * usage.ru_maxrss


def train_command(ranks, out, *options):
    launcher = [BIN / "deepspeed", "--num_gpus", ranks, ROOT / "launch/train.py"]
    return list(map(str, [*(launcher if ranks > 1 else [BIN / "swsp", "train"]), "--out", out, *options]))


def train(ranks, out, *options):
    """The metrics of a run, and the seconds that the whole command took."""
    seconds, _ = measured(*train_command(ranks, out, *options))
    return json.loads((out / "metrics.json").read_text()), seconds


def mib(size):
    return f"{size / 2**20:,.0f}"


def print_table(rows):
    """A list of dicts as Markdown."""
    print()
    for cells in [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
