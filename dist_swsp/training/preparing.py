"""Prepares a dataset on its own, as `swsp prepare` does."""

from collections.abc import Sequence
from pathlib import Path

from dist_swsp.config.recipes import Override, given
from dist_swsp.data.dataset import Dataset
from dist_swsp.data.sources import Source
from dist_swsp.tasks.datasets import Raw
from dist_swsp.tasks.defaults import load_settings
from dist_swsp.tasks.effects import warn_of_unused


def prepare_dataset(data: Source, out: Path, recipe: Path | None, overrides: Sequence[Override]) -> Dataset:
    settings, earlier = load_settings(recipe, overrides, only_data=True), None
    if settings.train.warm_start:
        from dist_swsp.runs.run import earlier_seen  # which imports torch

        earlier = earlier_seen(settings)
    dataset = Raw(data, settings, earlier).prepare(out)
    warn_of_unused([key for key in given(recipe, overrides) if key.startswith("data.")], settings, dataset)
    return dataset
