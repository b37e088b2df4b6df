"""Defines the `swsp` group, and the functions with which its commands open runs and print results."""

import atexit
import gc
import json
import logging
import os
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dist_swsp.core.errors import UserError
from dist_swsp.parallel.interrupts import Interrupts
from dist_swsp.parallel.launch import joined
from dist_swsp.serving.opening import is_bundle, open_stored

if TYPE_CHECKING:
    from dist_swsp.bundle.folder import Bundle
    from dist_swsp.data.dataset import Dataset
    from dist_swsp.runs.run import Run
    from dist_swsp.serving.tables import Rows
    from dist_swsp.tasks.labels import Labels
    from dist_swsp.tasks.questions import Questions

READING = "encoding", "delimiter", "quoted", "header", "columns"
BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # some readers end a line of JSON at these


class Command(click.Command):
    """Logs to standard error, and reports a file that cannot be read or written without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        log, handler = logging.getLogger("dist_swsp"), logging.StreamHandler(sys.stderr)
        log.handlers, log.propagate = [handler], False
        log.setLevel(logging.INFO)
        handler.addFilter(lambda _: os.environ.get("RANK", "0") == "0")
        # Collecting the libraries' million objects, while they load and again at exit, would take two seconds.
        gc.set_threshold(50_000)
        atexit.register(_skip_last_collection)
        try:
            with Interrupts().listening():  # so that SIGTERM unwinds, and no half-written file stays
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise UserError(str(error)) from None
        except ModuleNotFoundError as error:
            if find_spec("torch"):
                raise
            lacking = (
                f"This needs {error.name}, and only the part of dist-swsp that answers from a bundle is installed."
            )
            raise UserError(f"{lacking} `pip install .` installs all of it.") from None


def _skip_last_collection() -> None:
    if not sys.modules.get("triton"):  # it would report its objects as leaks
        gc.freeze()


class Commands(click.Group):
    """Makes each of its commands a `Command`, also in nested groups."""

    command_class, group_class = Command, type


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dist_swsp")
def main() -> None:
    """Train and query Switch Spaces embeddings."""


def group_for(path: Path, timeout: float) -> AbstractContextManager[Any]:
    """Join the ranks that answer with a run. One process answers with a bundle, and its group is None."""
    if not is_bundle(path):
        return joined(timeout, engine=False)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise UserError(f"{path} is a bundle, which one process answers with. Run the command without a launcher.")
    return nullcontext()


def echo_once(group: Any, text: str) -> None:
    """Print on rank 0 only."""
    if not group or group.rank == 0:
        click.echo(text)


def write_once(group: Any, table: Rows, out: Path) -> None:
    """Write a table on rank 0. The other ranks help to make its rows."""
    if group and group.rank:
        deque(table.rows, maxlen=0)
    else:
        table.write(out)


def json_line(answer: Mapping[str, Any]) -> str:
    """Format an answer as JSON that every reader takes for one line."""
    return json.dumps(answer, ensure_ascii=False).translate(BREAKS)


def format_results(title: str, results: Iterable[Mapping[str, Any]], with_chances: bool = False) -> str:
    """Format a title and then each result's score, name and label, with its explanation if it has one."""
    lines = [title]
    for result in results:
        chance = f"{result['probability']:8.1%}" if with_chances and "probability" in result else ""
        lines.append(f"{result['score']:10.4f}{chance}  {result['name']}" + f"  {result.get('label', '')}".rstrip())
        lines += [f"{'':12}{reason['text']}" for reason in result.get("evidence", [])]
        if "spaces" in result:
            used = ("{space}_{kind} {score:.4f} (weight {weight:.2f})".format(**space) for space in result["spaces"])
            own = f"Embeddings {result['embeddings']:.4f}: " if "embeddings" in result else ""
            lines.append(f"{'':12}{own}{', '.join(used)}, bias {result['bias']:.4f}")
    return "\n".join(lines)


def _file_settings(overrides: tuple[str, ...]) -> dict[str, Any]:
    """Return the `data.*` settings that say how files are read, and refuse any others."""
    from dist_swsp.config.recipes import given, settings_from

    for override in overrides:
        if override.partition("=")[0].removeprefix("data.") not in READING:
            raise UserError(f"{override!r} is not a setting of this command: data.{', data.'.join(READING)}.")
    return settings_from(given(None, overrides).items()).data.model_dump(exclude_unset=True)


def wants_evidence(overrides: tuple[str, ...]) -> tuple[bool, tuple[str, ...]]:
    """Return the value of `train.evidence` among some settings, and the other settings."""
    from dist_swsp.config.recipes import given, settings_from

    own = tuple(override for override in overrides if override.startswith("train.evidence="))
    return settings_from(given(None, own).items()).train.evidence, tuple(o for o in overrides if o not in own)


def read_labels(path: Path | None, overrides: tuple[str, ...], dataset: Dataset) -> Labels | None:
    """Read the file of --labels, or return None if none was given."""
    from dist_swsp.config.settings import DataSettings
    from dist_swsp.data.reading.location import Location
    from dist_swsp.tasks.labels import Labels

    settings = DataSettings.model_validate(_file_settings(overrides))
    return Labels(Location.of_file(path), settings, dataset) if path else None


def open_questions(
    path: Path, overrides: tuple[str, ...] = (), labels: Path | None = None, group: Any = None
) -> Questions:
    """Open a run or a bundle for queries. The `overrides` say how files of queries and labels are read."""
    return ask(open_stored(path), overrides, labels, group)


def ask(stored: Run | Bundle, overrides: tuple[str, ...], labels: Path | None = None, group: Any = None) -> Questions:
    """Do the same for a run or a bundle that is already open."""
    evidence, overrides = wants_evidence(overrides)
    questions = stored.questions(group, evidence=evidence)
    questions.reading, questions.labels = (
        _file_settings(overrides),
        read_labels(labels, overrides, questions.dataset),
    )
    return questions
