"""The `swsp` command. Heavy libraries are imported inside each command, after its arguments have been checked."""

from dist_swsp.cli.base import main
from dist_swsp.cli.datasets import fetch, inspect, prepare
from dist_swsp.cli.models import evaluate, report, train
from dist_swsp.cli.questions import predict, score
from dist_swsp.cli.starspace import starspace
from dist_swsp.cli.studies import paper, sweep, tune
from dist_swsp.cli.vectors import embed, export, neighbors

__all__ = [
    "embed",
    "evaluate",
    "export",
    "fetch",
    "inspect",
    "main",
    "neighbors",
    "paper",
    "predict",
    "prepare",
    "report",
    "score",
    "starspace",
    "sweep",
    "train",
    "tune",
]
