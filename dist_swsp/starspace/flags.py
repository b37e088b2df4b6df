"""Parses StarSpace's flags, and translates them into our settings."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

from dist_swsp.config.settings import Settings
from dist_swsp.core.errors import UserError, suggest
from dist_swsp.tasks.defaults import load_settings

log = logging.getLogger(__name__)

Flags = dict[str, Any]

DEFAULTS: Flags = {
    **dict.fromkeys(["trainFile", "testFile", "validationFile", "model", "initModel", "basedoc", "predictionFile"], ""),
    **{"minCount": 1, "minCountLabel": 1, "ngrams": 1, "bucket": 2_000_000, "label": "__label__"},
    **{"fileFormat": "fastText", "normalizeText": False, "useWeight": False, "weightSep": ":"},
    **{"compressFile": "", "numGzFile": 1},
    **{"dim": 100, "similarity": "cosine", "p": 0.5, "shareEmb": True, "initRandSd": 0.001, "norm": 1.0},
    **{"trainMode": 0, "lr": 0.01, "termLr": 1e-9, "epoch": 5, "batchSize": 5, "adagrad": True, "loss": "hinge"},
    **{"margin": 0.05, "negSearchLimit": 50, "maxNegSamples": 10, "dropoutLHS": 0.0, "dropoutRHS": 0.0},
    **{"ws": 5, "trainWord": False, "wordWeight": 0.5, "maxTrainTime": 8_640_000},
    **{"validationPatience": 10, "saveEveryEpoch": False, "saveTempModel": False},
    **{"K": 5, "excludeLHS": False, "thread": 10, "verbose": False, "debug": False, "seed": 0},
}
PAIRINGS = "input", "leave_one_out", "keep_one", "any_two", "first_two", "words"  # by trainMode
CHOICES = {
    "fileFormat": ("fastText", "labelDoc"),
    "similarity": ("cosine", "dot"),
    "loss": ("hinge", "softmax"),
    "compressFile": ("", "gzip"),
    "trainMode": range(len(PAIRINGS)),
}
SETTING_OF = {  # flags that are a setting by another name
    "minCount": "data.min_count",
    "minCountLabel": "data.min_label_count",
    "ngrams": "data.ngrams",
    "bucket": "data.buckets",
    "label": "data.label_prefix",
    "useWeight": "data.weighted",
    "weightSep": "data.weight_separator",
    "ws": "data.window",
    "p": "model.bag_power",
    "shareEmb": "model.shared_tables",
    "initRandSd": "model.init_scale",
    "norm": "train.max_norm",
    "lr": "train.lr",
    "epoch": "train.epochs",
    "margin": "train.margin",
    "negSearchLimit": "train.negatives",
    "dropoutLHS": "train.dropout",
    "dropoutRHS": "train.target_dropout",
    "seed": "seed",
}
SHAPE = "dim", "ngrams", "bucket", "shareEmb"  # these cannot change once a model is trained
READING = "trainMode", "useWeight", "weightSep", "fileFormat", "similarity"  # nor can these in a test
STORED = *SHAPE, *READING, "label", "p", "normalizeText", "epoch", "negSearchLimit"
USAGE = """Usage: swsp starspace train -trainFile F -model M [-flag value]...
       swsp starspace test -testFile F -model M [-flag value]...
The flags are StarSpace's, and -seed. -batchSize, -thread and -maxNegSamples are only hints. Defaults:
"""


def usage() -> str:
    """Return the help text, which lists every flag with its default."""
    shown = (f"  -{name} {int(value) if isinstance(value, bool) else value}" for name, value in DEFAULTS.items())
    return USAGE + "\n".join(shown)


def parse(arguments: Sequence[str], required: Sequence[str]) -> Flags:
    """Return the flags that were given, by name. An unknown, invalid or missing one is an error."""
    given = {}
    for flag, text in zip(arguments[::2], [*arguments[1::2], None], strict=False):
        name = flag.removeprefix("-").removeprefix("-")
        if name in ("h", "help"):
            raise UserError(usage())
        if name == flag or name not in DEFAULTS:
            raise UserError(f"Unknown flag {flag!r}.{suggest(name, DEFAULTS)}\n{usage()}")
        if text is None:
            raise UserError(f"{flag} needs a value.")
        given[name] = _value(name, text)
    for name in required:
        if not given.get(name):
            raise UserError(f"-{name} is required.\n{usage()}")
    return given


def _value(name: str, text: str) -> Any:
    kind = type(DEFAULTS[name])
    if kind is bool:
        return text.lower() in ("1", "true")
    try:
        value = kind(text)
    except ValueError:
        raise UserError(f"-{name} takes {'a whole' if kind is int else 'a'} number, not {text!r}.") from None
    if name in CHOICES and value not in CHOICES[name]:
        raise UserError(f"-{name} is one of {', '.join(map(repr, CHOICES[name]))}, not {text!r}.")
    least = 1 if name in ("dim", "K", "thread", "numGzFile") else 0
    if kind is not str and not least <= value < math.inf:
        raise UserError(f"-{name} cannot be {text}.")
    return value


def resolve(given: Flags, stored: Mapping[str, Any], fixed: Sequence[str]) -> Flags:
    """Return all flags: the given ones, or else a stored model's, or else the defaults.

    For the flags that are `fixed`, the stored model's values win, with a warning.
    """
    kept = {name: stored[name] for name in fixed if name in stored}
    for name in (name for name in kept if given.get(name, kept[name]) != kept[name]):
        log.warning("The model has -%s %s, which replaces %s.", name, kept[name], given[name])
    return DEFAULTS | dict(stored) | given | kept


def settings_for(flags: Flags) -> Settings:
    """Translate a full set of flags into the settings of the text task."""
    values = {key: flags[name] for name, key in SETTING_OF.items()} | {
        "task": "text",
        "data.pairing": PAIRINGS[flags["trainMode"]],
        "data.documents": flags["fileFormat"] == "labelDoc",
        "data.tokenizer": "normalized" if flags["normalizeText"] else "spaces",
        "data.word_weight": flags["wordWeight"] * (flags["trainWord"] and flags["trainMode"] != 5),
        "model.spaces": f"E{flags['dim']}:{flags['similarity']}",
        "train.loss": "margin" if flags["loss"] == "hinge" else "softmax",
        "train.optimizer": "adagrad" if flags["adagrad"] else "sgd",
        "train.popularity": 1,
        "train.scale": 5,  # scores of vectors no longer than 1 are too flat for a softmax
    }
    for key in "data.min_count", "data.min_label_count", "train.epochs":  # 0 is no limit, or no training
        values[key] = max(values[key], 1)
    try:
        return load_settings(None, list(values.items()))
    except UserError as error:
        message = error.message
        for name, key in SETTING_OF.items():
            message = message.replace(f" {key}=", f" -{name} ")
        raise UserError(message) from None
