"""Prepares data, trains models and queries them from Python.

It needs no launcher. A mistake in the input or the settings raises `UserError`.
"""

from dist_swsp.api.model import Model, load
from dist_swsp.api.training import prepare, train
from dist_swsp.core.answers import Answer, Result
from dist_swsp.core.errors import UserError
from dist_swsp.data.dataset import Dataset

__all__ = ["Answer", "Dataset", "Model", "Result", "UserError", "load", "prepare", "train"]
