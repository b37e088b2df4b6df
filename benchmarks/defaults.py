"""Times the defaults from raw files to metrics: python benchmarks/defaults.py [--before CHECKOUT] TASK:DATA [...]

With --before, each dataset is also trained by the code in that folder, such as a checkout of an earlier release.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from common import ROOT, hardware, measured, print_table


def timed(code, task, data):
    """Return a row for a whole `train` command. A run of two steps comes first, to compile the kernels."""
    with tempfile.TemporaryDirectory() as name:
        for run, options in ("warm", ["train.max_steps=2"]), ("timed", []):
            out, environment = Path(name, run), {"PYTHONPATH": str(code), "SWSP_CACHE": f"{name}/{run}-cache"}
            command = "-P", "-m", "dist_swsp", "train", "--task", task, "--data", data, "--out", out, *options
            done = measured(sys.executable, *command, **environment)
        metrics = json.loads((out / "metrics.json").read_text())
    name = "mrr" if "mrr" in metrics["test"] else "map"
    return {
        "Data": data,
        "Code": code,
        "Whole command, s": f"{done.seconds:.1f}",
        "Samples/s": f"{metrics['train']['samples_per_s']:,.0f}",
        "Test metric": f"{name.upper()} {metrics['test'][name]:.4f}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", nargs="+", help="such as kg:wn18rr or rec:ratings.csv")
    parser.add_argument("--before", type=Path)
    arguments = parser.parse_args()
    print(hardware())
    codes = [arguments.before, ROOT] if arguments.before else [ROOT]
    print_table([timed(code, *dataset.split(":", 1)) for dataset in arguments.datasets for code in codes])
