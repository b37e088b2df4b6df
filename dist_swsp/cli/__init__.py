"""Defines the `swsp` command. Each subcommand imports the heavy libraries itself, after checking its arguments."""

from dist_swsp.cli import serve, starspace, triples, vectors  # noqa: F401  importing a module adds its commands to `main`
from dist_swsp.cli.base import main
from dist_swsp.cli.datasets import prepare
from dist_swsp.cli.evaluation import evaluate
from dist_swsp.cli.models import train
from dist_swsp.cli.questions import predict
from dist_swsp.cli.studies import paper, sweep

__all__ = ["evaluate", "main", "paper", "predict", "prepare", "sweep", "train"]  # the scripts call these directly
