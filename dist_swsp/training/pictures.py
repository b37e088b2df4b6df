"""Draws the dashboard's pictures."""

import warnings

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from dist_swsp.tasks.problem import Problem

ROWS = 40  # the most frequent relations
LABELS = 32  # spaces that are named along the top
NAME = 40  # characters


def draw_routes(counts_RN: np.ndarray, problem: Problem, spaces: list[str], k: int) -> np.ndarray:
    """Return an RGBA heat map of the share of each directed relation's samples that each space received."""
    totals = counts_RN.sum(1)
    shown = np.sort(np.argsort(-totals, kind="stable")[: min(ROWS, np.count_nonzero(totals))])
    labels = [
        (name if len(name) <= NAME else "…" + name[-NAME:]) + " (inverse)" * direction
        for name, direction in problem.relation_names(shown)
    ]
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
