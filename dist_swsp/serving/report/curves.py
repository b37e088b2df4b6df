"""Draws learning curves from a run's TensorBoard events."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dist_swsp.runs.run import Run

COLOURS = "#1f6fb2", "#d9730d", "#2a9356", "#b5368c", "#7154c0", "#8a6b3d", "#159aa3", "#777777"
TITLES = {
    "train/loss": "Training loss",
    "valid/mrr": "Validation MRR",
    "valid/map": "Validation MAP",
    "balance/max_to_mean_per_space": "Busiest space's load over the mean",
    "balance/max_to_mean_per_rank": "Busiest rank's load over the mean",
}
POINTS = 1000

Series = dict[str, np.ndarray]  # [2, points]: steps and values


def read(run: Run) -> Series:
    """Read a run's curves, without those of a refit. There are none if TensorBoard was off or wrote elsewhere."""
    folders = {file.parent for file in run.path.glob("tensorboard/**/events.*") if file.parent.name != "refit"}
    if not folders:
        return {}
    events = EventAccumulator(str(min(folders)), size_guidance={"scalars": POINTS, "images": 1}).Reload()
    tags = TITLES.keys() & events.Tags()["scalars"]
    return {tag: np.array([(event.step, event.value) for event in events.Scalars(tag)]).T for tag in tags}


def charts(runs: Sequence[Series]) -> dict[str, str]:
    """Return an SVG chart in base 64 for each title. A load that is always even gets no chart."""
    varied = {tag for run in runs for tag in run if "balance" not in tag or run[tag][1].max() > 1}
    return {title: _chart([run.get(tag) for run in runs]) for tag, title in TITLES.items() if tag in varied}


def _chart(lines: Sequence[np.ndarray | None]) -> str:
    figure, picture = Figure(figsize=(4, 2.5), layout="constrained"), io.BytesIO()
    axes = figure.add_subplot(xlabel="step")
    for number, line in enumerate(lines):
        if line is not None:
            axes.plot(*line, color=COLOURS[number % len(COLOURS)], marker="." if line.shape[1] < 30 else "")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.savefig(picture, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return base64.b64encode(picture.getvalue()).decode()
