"""Measures how cost and quality change with the number of spaces, K or the ranks, by training once for each value."""

import csv
import subprocess
import sys
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dist_swsp.core import storage
from dist_swsp.core.errors import UserError
from dist_swsp.runs.run import Run
from dist_swsp.studies.markdown import table
from dist_swsp.tasks.datasets import task_of
from dist_swsp.tasks.defaults import load_settings
from dist_swsp.training.plan import product_flops

FIRST_FIGURE = "training µs per sample"


@dataclass(frozen=True)
class Sweep:
    """Trains runs that differ only along one `axis`, which is "spaces", "k" or "ranks"."""

    axis: str
    out: Path
    data: str | None
    config: Path | None
    overrides: tuple[str, ...]
    ranks: int
    batch_per_space: int | None

    def run(self, values: list[int]) -> str:
        """Train a run for each value, write sweep.csv and sweep.png, and return the table as Markdown."""
        jobs = {value: self._overrides(value) for value in values}
        for overrides in jobs.values():  # a mistake in the last should not wait for the first
            load_settings(self.config, overrides, task=task_of(self.data))
        storage.require_own(self.out / "sweep.csv", FIRST_FIGURE.encode(), "table of a sweep")
        if not (self.out / "sweep.csv").exists():  # which is written first, and so vouches for the plot
            storage.require_free(self.out / "sweep.png")
        rows = [{self.axis: value} | _measurements(self._train(value, overrides)) for value, overrides in jobs.items()]
        with storage.new_file(self.out / "sweep.csv") as path, path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([list(rows[0]), *(row.values() for row in rows)])
        _plot(rows, self.axis, self.out / "sweep.png")
        return table(list(rows[0]), ([f"{value:g}" for value in row.values()] for row in rows))

    def _overrides(self, value: int) -> list[str]:
        """Return the settings of the run for one value. More spaces repeat the signature.

        Defaults do not adapt to the model here, as the runs would then differ in more than the axis.
        """
        model = load_settings(self.config, self.overrides, task=task_of(self.data)).model
        spaces = model.signature
        if self.axis == "spaces":
            spaces = list(islice(cycle(spaces), value))
        signature = ",".join(str(space) + f":{space.score}" * (space.score != model.score) for space in spaces)
        overrides = [*self.overrides, f"model.spaces={signature}", "train.refit=false", "adapt=false"]
        if self.axis == "k":
            overrides.append(f"model.k={value}")
        if self.batch_per_space:
            overrides.append(f"train.batch_size={self.batch_per_space * len(spaces)}")
        return overrides

    def _train(self, value: int, overrides: list[str]) -> Run:
        ranks, out = value if self.axis == "ranks" else self.ranks, self.out / f"{self.axis}-{value}"
        launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"] if ranks > 1 else []
        options = [f"--{name}={given}" for name, given in (("data", self.data), ("config", self.config)) if given]
        command = [sys.executable, *launcher, "-m", "dist_swsp", "train", "--resume", f"--out={out}", *options]
        if subprocess.run([*command, *overrides], stdout=subprocess.DEVNULL).returncode:
            raise UserError(f"The run in {out} failed; its message is above.")
        return Run(out)


def training_microseconds(metrics: dict[str, Any]) -> float:
    """Return the time that a training sample took, given a run's metrics.json."""
    return 1e6 / metrics["train"]["samples_per_s"]


def ranking_microseconds(metrics: dict[str, Any]) -> float:
    """Return the time that a held-out query took to rank, given a run's metrics.json, or NaN if there were none."""
    queries = sum(metrics[split]["queries"] for split in ("valid", "test") if split in metrics)
    return 1e6 * metrics["train"]["final_ranking_seconds"] / queries if queries else np.nan


def _measurements(run: Run) -> dict[str, float]:
    metrics, metric = run.read_metrics(), run.problem().metric
    train = metrics["train"]
    figures = {
        FIRST_FIGURE: training_microseconds(metrics),
        "ranking µs per sample": ranking_microseconds(metrics),
        "kFLOP per sample": product_flops(run.problem()) / 1e3,
        "peak MiB per rank": max(train["peak_bytes_per_rank"]) / 2**20,
        "max/mean per space": train.get("max_to_mean_per_space", np.nan),
        "max/mean per rank": train.get("max_to_mean_per_rank", np.nan),
        f"valid {metric.upper()}": metrics.get("valid", {}).get(metric, np.nan),
    }
    return {name: float(f"{value:.3g}") for name, value in figures.items()}


def _plot(rows: list[dict[str, float]], axis: str, path: Path) -> None:
    figure, names = Figure(figsize=(14, 6), layout="constrained"), list(rows[0])[1:]
    for index, name in enumerate(names, 1):
        axes, heights = figure.add_subplot(2, 4, index, title=name, xlabel=axis), [row[name] for row in rows]
        axes.plot([str(row[axis]) for row in rows], heights, marker="o")
        axes.set_ylim(0, 1.15 * max(np.nan_to_num(heights).max(), 1e-9))
    figure.savefig(path)
