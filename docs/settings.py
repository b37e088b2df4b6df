"""Prints settings.md from the settings classes."""

import json
from typing import Literal, get_args, get_origin

from dist_swsp.settings import Section, Settings


def table(section, prefix=""):
    yield from ["", "| Key | Default | Meaning |", "| --- | --- | --- |"]
    for name, field in section.model_fields.items():
        if field.description:
            default = "unset" if field.default is None else f"`{json.dumps(field.default).strip(chr(34))}`"
            choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            unnamed = any(f"`{choice}`" not in field.description for choice in choices)
            listed = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if unnamed else ""
            yield f"| `{prefix}{name}` | {default} | {field.description}{listed} |"


def page():
    yield from [
        "# Settings",
        "",
        "Give them in a recipe or as `KEY=VALUE`. The task and the data change some defaults.",
    ]
    yield from table(Settings)
    for name, field in Settings.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from ["", f"## {name}", "", field.annotation.__doc__, *table(field.annotation, f"{name}.")]


if __name__ == "__main__":
    print("\n".join(page()))
