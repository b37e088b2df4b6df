"""Prints reference/settings.md from the settings classes."""

import json
import re
from typing import Literal, get_args, get_origin

from dist_swsp.config.settings import Section, Settings
from dist_swsp.model.losses import LOSSES
from dist_swsp.model.scores import SCORES
from dist_swsp.tasks.registry import TASKS

REGISTERED = {"task": TASKS, "model.score": SCORES, "train.loss": LOSSES}


def table(section, prefix=""):
    yield from ["", "| Key | Default | Meaning |", "| --- | --- | --- |"]
    for name, field in section.model_fields.items():
        if field.description:
            default = "unset" if field.default is None else f"`{json.dumps(field.default).strip(chr(34))}`"
            choices = (
                get_args(field.annotation)
                if get_origin(field.annotation) is Literal
                else REGISTERED.get(prefix + name, ())
            )
            unnamed = any(f"`{choice}`" not in field.description for choice in choices)
            listed = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if unnamed else ""
            meaning = re.sub(r"\]\((?!https?:|#)", "](../", field.description)  # their links start from docs/
            yield f"| `{prefix}{name}` | {default} | {meaning}{listed} |"


def page():
    yield from [
        "# Settings",
        "",
        "Give a setting on the command line as `KEY=VALUE`, or in a [recipe](../training.md#settings-and-recipes).",
        "",
        "The tables show the plain defaults. [The task](#defaults-of-each-task) changes some of them, and",
        "[the data](../training.md#defaults) then decides others. A run's `settings.json` has the values that it used.",
    ]
    yield from table(Settings)
    for name, field in Settings.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from ["", f"## {name}", "", field.annotation.__doc__, *table(field.annotation, f"{name}.")]
    yield from [
        "",
        "## Defaults of each task",
        "",
        "| Task | Defaults that differ from the plain ones |",
        "| --- | --- |",
    ]
    for name, task in TASKS.items():
        if task.defaults:
            yield f"| `{name}` | {', '.join(f'`{key}={value}`' for key, value in task.defaults.items())} |"


if __name__ == "__main__":
    print("\n".join(page()))
