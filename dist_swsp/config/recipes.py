"""Reads settings from recipes, `KEY=VALUE` arguments and DeepSpeed's JSON, and explains what is wrong with them."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from dist_swsp.config.engine import EngineSettings
from dist_swsp.config.settings import Settings
from dist_swsp.core.errors import UserError, suggest

SHIPPED = Path(__file__).parent.parent / "configs"
SYMBOLS = {f"data.{name}_separator" for name in ("label", "weight", "type")} | {
    "data.delimiter",
    "data.label_prefix",
}
PATHS = {"data.types", "data.features", "data.user_features", "train.warm_start"}

Values = dict[str, Any]  # settings by key, as in {"train.lr": 0.1}
Override = str | tuple[str, Any]  # KEY=VALUE, or the two


def given(recipe: Path | None, overrides: Sequence[Override]) -> dict[str, Any]:
    """Return the settings that the user has set, by key. The overrides replace the recipe's."""
    values: dict[str, Any] = {}
    if recipe:
        found = _find(recipe)
        values = _parse(found.read_bytes(), str(found)) or {}
        if not isinstance(values, dict):
            raise UserError(f"{found}: a recipe holds sections such as `model:` and `train:`.")
    return dict(flatten(values)) | dict(_parse_override(item) if isinstance(item, str) else item for item in overrides)


def _parse_override(override: str) -> tuple[str, Any]:
    key, equals, text = override.partition("=")
    if not equals:
        raise UserError(f"{override!r} is not a setting. Write KEY=VALUE, as in train.epochs=10.")
    if text == "null":
        return key, None
    if key in SYMBOLS | PATHS:  # these are taken as they are typed
        return key, text.replace("\\t", "\t") if key in SYMBOLS else text
    if key == "data.relations":  # a name such as 007 is not a number
        return key, _parse(text, key, yaml.BaseLoader) if text.startswith("[") else text
    return key, _parse(text, key)


def settings_from(pairs: Iterable[tuple[str, Any]]) -> Settings:
    """Build `Settings` from keys and values, and raise a UserError that names any invalid one."""
    try:
        return Settings.model_validate(nested(pairs))
    except ValidationError as error:
        raise UserError(f"Invalid setting: {_explain(error)}") from None


def nested(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Group keys such as "train.lr" into sections, and refuse unknown keys. It reverses `flatten`."""
    known, found = list(_keys(Settings)), dict[str, Any]()
    for key, value in pairs:
        if key not in known:
            raise UserError(f"Unknown setting {key!r}.{suggest(key, known)}")
        section, _, name = key.rpartition(".")
        (found.setdefault(section, {}) if section else found)[name] = value
    return found


def load_engine_settings(path: Path | None = None) -> EngineSettings:
    """Read a DeepSpeed configuration, or the shipped one if there is no path."""
    found = _find(path or SHIPPED / "ds.json")
    try:
        return EngineSettings.model_validate(json.loads(found.read_bytes()))
    except ValidationError as error:
        raise UserError(f"{found}: this trainer cannot honour {_explain(error)}") from None
    except ValueError as error:
        raise UserError(f"{found} is not valid JSON: {error}") from None


def _find(path: Path) -> Path:
    """Return the path if that file exists, or else the shipped file that a name such as `wn18rr` means."""
    name = path.as_posix().removeprefix("configs/")
    for candidate in path, SHIPPED / name, SHIPPED / f"{name}.yaml":
        if candidate.is_file():
            return candidate
    shipped = (str(file.relative_to(SHIPPED)) for file in SHIPPED.glob("**/*.*"))
    raise UserError(f"No such configuration file: {path}.{suggest(name, shipped)}")


def _parse(text: str | bytes, source: str, loader: Any = yaml.SafeLoader) -> Any:
    try:
        return yaml.load(text, loader)
    except yaml.YAMLError as error:
        raise UserError(f"{source} is not valid YAML: {error}") from None


def by_key(settings: Settings) -> dict[str, Any]:
    """Return all settings as a flat dict, with keys such as "train.lr"."""
    return dict(flatten(settings.model_dump()))


def flatten(values: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield nested settings as pairs such as ("train.lr", 0.1)."""
    for key, value in values.items():
        if not prefix and isinstance(value, dict):
            yield from flatten(value, f"{key}.")
        elif prefix or value is not None or "." in str(key):  # a section may be left empty
            yield f"{prefix}{key}", value


def _keys(section: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from _keys(field.annotation, f"{name}.")
        else:
            yield prefix + name


def _explain(error: ValidationError) -> str:
    problems: dict[str, str] = {}
    for problem in error.errors():
        key = ".".join(str(part) for part in problem["loc"][:2] if str(part).isidentifier())
        reason = "not supported" if problem["type"] == "extra_forbidden" else problem["msg"]
        given = "" if isinstance(problem["input"], dict) else f"={problem['input']!r}"
        problems.setdefault(key, f"{key}{given}: {reason.removeprefix('Value error, ')}".removeprefix(": "))
    return "; ".join(problems.values()) + "."
