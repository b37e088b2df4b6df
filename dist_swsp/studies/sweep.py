"""Measures how cost and quality change with the number of spaces, K or the ranks, by training once for each value.

A sweep of the ranks first checks that they compute the same losses as one rank.
"""

import csv
import subprocess
import sys
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dist_swsp.config.recipes import load_engine_settings
from dist_swsp.core import storage
from dist_swsp.core.errors import UserError
from dist_swsp.runs.run import Run
from dist_swsp.studies.markdown import table
from dist_swsp.tasks.datasets import task_of
from dist_swsp.tasks.defaults import load_settings
from dist_swsp.training.plan import product_flops

FIRST_FIGURE = "training µs per sample"
CHECKED_STEPS = 20
TOLERANCE = 2e-4  # of a loss, or of 1 if it is smaller. Rounding moved the losses on a GPU by up to 5e-5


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
        if self.axis == "ranks":
            values = sorted({1, *values})
        jobs = {value: self._overrides(value) for value in values}
        for overrides in jobs.values():  # a mistake in the last should not wait for the first
            load_settings(self.config, overrides, task=task_of(self.data))
        storage.require_own(self.out / "sweep.csv", FIRST_FIGURE.encode(), "table of a sweep")
        if not (self.out / "sweep.csv").exists():  # which is written first, and so vouches for the plot
            storage.require_free(self.out / "sweep.png")
        gaps = self._check(values, jobs[1]) if self.axis == "ranks" else {}
        runs = {value: self._train(self.axis, value, overrides) for value, overrides in jobs.items()}
        rows = [
            {self.axis: value} | (_scaling(run, runs[1], value, gaps[value]) if gaps else _measurements(run))
            for value, run in runs.items()
        ]
        with storage.new_file(self.out / "sweep.csv") as path, path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([list(rows[0]), *(row.values() for row in rows)])
        _plot(rows, self.axis, self.out / "sweep.png")
        return table(list(rows[0]), ([f"{value:g}" for value in row.values()] for row in rows))

    def _overrides(self, value: int) -> list[str]:
        """Return the settings of the run for one value. More spaces repeat the signature.

        The defaults of spaces that can grow do not depend on their number. In any other sweep they do not adapt to
        the model, as the runs would then differ in more than the axis.
        """
        model = load_settings(self.config, self.overrides, task=task_of(self.data)).model
        spaces = model.signature
        if self.axis == "spaces":
            spaces = list(islice(cycle(spaces), value))
        signature = ",".join(str(space) + f":{space.score}" * (space.score != model.score) for space in spaces)
        overrides = [*self.overrides, f"model.spaces={signature}", "train.refit=false", "train.evidence=false"]
        repeated = model.model_copy(update={"spaces": ",".join([model.spaces] * (1 + (model.k or 1)))})
        if self.axis != "spaces" or not repeated.can_grow:
            overrides.append("adapt=false")
        if self.axis == "k":
            overrides.append(f"model.k={value}")
        if self.batch_per_space:
            overrides.append(f"train.batch_size={self.batch_per_space * len(spaces)}")
        return overrides

    def _check(self, values: list[int], overrides: list[str]) -> dict[int, float]:
        """Return how far the first losses on each number of ranks are from one rank's. Raise an error if too far."""
        overrides = [*overrides, f"train.max_steps={CHECKED_STEPS}", "train.log_every=1"]
        one = self._train("check", 1, overrides)
        expected, gaps = _losses(one), {1: 0.0}
        for ranks in values[1:]:
            run = self._train("check", ranks, [*overrides, f"train.batch_size={one.settings.train.batch_size}"])
            found = _losses(run)
            differences = abs(found - expected) / np.maximum(abs(expected), 1)
            gaps[ranks], step = differences.max(), differences.argmax()
            if not gaps[ranks] <= TOLERANCE:
                raise UserError(
                    f"{ranks} ranks differ from one: the loss of step {step + 1} is {found[step]:.6f} in {run.path}, "
                    f"but {expected[step]:.6f} in {one.path}."
                )
        return gaps

    def _train(self, name: str, value: int, overrides: list[str]) -> Run:
        ranks, out = value if self.axis == "ranks" else self.ranks, self.out / f"{name}-{value}"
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


def _losses(run: Run) -> np.ndarray:
    """Return the loss of each checked step, from a run's TensorBoard events."""
    events = EventAccumulator(str(load_engine_settings().tensorboard.folder(run.path, ""))).Reload()
    points = events.Scalars("train/loss") if "train/loss" in events.Tags()["scalars"] else []
    losses = {point.step: point.value for point in points}
    if len(losses) != CHECKED_STEPS:
        raise UserError(f"{run.path} lacks the losses of some steps. Remove it, and repeat the command.")
    return np.array([losses[step] for step in sorted(losses)])


def _scaling(run: Run, one: Run, ranks: int, gap: float) -> dict[str, float]:
    """Return a row of the scaling table, which compares a run with the run on `one` rank."""
    train, measured = run.read_metrics()["train"], _measurements(run)
    speed_up = train["samples_per_s"] / one.read_metrics()["train"]["samples_per_s"]
    figures = {
        "speed-up": speed_up,
        "efficiency": speed_up / ranks,
        "collectives": train.get("collectives_per_step", np.nan),
        "device reads": train.get("device_reads_per_step", np.nan),
        "padding": train.get("padding", np.nan),
        "replayed steps": train.get("replayed_steps", np.nan),
        "loss gap": gap,
    }
    rounded = {name: float(f"{value:.3g}") for name, value in figures.items()}
    kept = {name: value for name, value in measured.items() if not name.startswith(("kFLOP", "max/mean"))}
    return {FIRST_FIGURE: kept[FIRST_FIGURE], "batch": run.settings.train.batch_size or 0} | rounded | kept


def _plot(rows: list[dict[str, float]], axis: str, path: Path) -> None:
    figure, names = Figure(figsize=(14, 6), layout="constrained"), list(rows[0])[1:]
    for index, name in enumerate(names, 1):
        axes = figure.add_subplot(-(-len(names) // 4), 4, index, title=name, xlabel=axis)
        heights = [row[name] for row in rows]
        axes.plot([str(row[axis]) for row in rows], heights, marker="o")
        axes.set_ylim(0, 1.15 * max(np.nan_to_num(heights).max(), 1e-9))
    figure.savefig(path)
