"""Prepares data and trains models from Python."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dist_swsp.api.inputs import (
    Data,
    PathLike,
    described,
    log,
    readable,
)
from dist_swsp.api.model import Model
from dist_swsp.config.recipes import Override, flatten, load_engine_settings
from dist_swsp.core.errors import UserError
from dist_swsp.data.dataset import Dataset
lazy from dist_swsp.parallel.interrupts import handlers_restored
lazy from dist_swsp.parallel.launch import joined_by_script
lazy from dist_swsp.training.preparing import prepare_dataset


def prepare(
    data: Data,
    out: PathLike,
    *,
    task: str | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    features: Data | None = None,
    user_features: Data | None = None,
) -> Dataset:
    """Convert raw data into a prepared dataset in the new folder `out`, and return that dataset.

    `data` is a path or a URI, a pandas or Arrow table, or a dict of tables for "train", "valid" and "test". `task` is
    "kg" (the default), "rec" or "text". `config` is a YAML recipe, or the name of a shipped one. `settings` replace the
    recipe's, as in {"data.holdout": 0.1}.

    `features` describe entities or items, and `user_features` users. Each is a path or a table.
    """
    with readable(data) as source, described(features=features, user_features=user_features) as files:
        dataset = prepare_dataset(source, Path(out), _path(config), _overrides(settings, task) + files)
    log.info("%s", dataset.summary())
    return dataset


def train(
    data: Data | None = None,
    out: PathLike | None = None,
    *,
    task: str | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    features: Data | None = None,
    user_features: Data | None = None,
    resume: bool = False,
) -> Model:
    """Train a model in this process, measure it, and return it.

    `data` is a prepared dataset or anything that `prepare` reads. Without it, a small graph is generated. The run is
    written to `out`, or to a new folder under runs/. With `resume`, the run in `out` is started, continued or finished.

    `task`, `config`, `settings` and the features work as in `prepare`, for example settings={"train.epochs": 5}.
    Under a launcher, all ranks must call it together.
    """
    if resume and not out:
        raise UserError("resume needs out, the run to continue.")
    with (
        readable(data) as source,
        described(features=features, user_features=user_features) as files,
        handlers_restored(),
        joined_by_script() as group,
    ):
        from dist_swsp.training import job  # DeepSpeed is slow to import, and `load` does without it
        from dist_swsp.training.request import Request

        request = Request(
            source, _path(out), _path(config), _overrides(settings, task) + files, load_engine_settings(), resume
        )
        return Model(job.train(request, group)[0].path)


def _overrides(settings: Mapping[str, Any] | None, task: str | None) -> tuple[Override, ...]:
    pairs = flatten(dict(settings or {}) | ({"task": task} if task else {}))
    return tuple((key, os.fspath(value) if isinstance(value, os.PathLike) else value) for key, value in pairs)


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)
