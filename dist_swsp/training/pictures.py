"""Pictures for the dashboard."""

import warnings

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from dist_swsp.data.dataset import Dataset
from dist_swsp.data.graph import DIRECTIONS

ROWS = 40  # the most frequent relations
LABELS = 32  # spaces that are named along the top
NAME = 40  # characters


def draw_routes(counts_RN: np.ndarray, dataset: Dataset, spaces: list[str], k: int) -> np.ndarray:
    """An RGBA heat map of the share of each directed relation's samples that each space received."""
    totals = counts_RN.sum(1)
    shown = np.sort(np.argsort(-totals, kind="stable")[: min(ROWS, np.count_nonzero(totals))])
    names = [
        name if len(name) <= NAME else "…" + name[-NAME:]
        for name in dataset.names("relations", (shown // DIRECTIONS).tolist())
    ]
    labels = [name + " (inverse)" * int(row % DIRECTIONS) for name, row in zip(names, shown, strict=True)]
    named = range(0, len(spaces), -(-len(spaces) // LABELS))
    figure = Figure(figsize=(6 + 0.25 * len(named), 2 + 0.2 * len(shown)), layout="constrained")
    axes = figure.subplots()
    heat = axes.imshow(k * counts_RN[shown] / totals[shown, None], vmin=0, vmax=1, aspect="auto", cmap="Blues")
    axes.set_xticks(named, [spaces[i] for i in named], rotation=90)
    axes.set_yticks(range(len(shown)), labels, parse_math=False)  # a $ in a name is text
    axes.xaxis.tick_top()
    figure.colorbar(heat, label="share of samples")
    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # names may be in any script
        canvas.draw()
    return np.asarray(canvas.buffer_rgba())
