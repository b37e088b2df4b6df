"""The `swsp` group, and the options that its commands share."""

import atexit
import gc
import json
import logging
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dist_swsp.core.errors import UserError
from dist_swsp.parallel.interrupts import Interrupts
from dist_swsp.parallel.launch import TIMEOUT

if TYPE_CHECKING:
    from dist_swsp.data.dataset import Dataset
    from dist_swsp.tasks.labels import Labels
    from dist_swsp.tasks.questions import Questions

READING = "encoding", "delimiter", "quoted", "header", "columns"
PATH = click.Path(path_type=Path)
BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # some readers end a line of JSON at these
run_argument = click.argument("path", metavar="RUN", type=PATH)
recipe_option = click.option("--config", type=PATH, help="A YAML recipe, or a shipped one's name, such as wn18rr.")
task_option = click.option(
    "--task", help="kg: links in a graph (the default). rec: items for users. text: labels or documents for texts."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, one line for each result.")
labels_option = click.option("--labels", type=PATH, help="A table of names and the text to show beside them.")
overrides_argument = click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")


def launcher_options(command: Callable[..., None]) -> Callable[..., None]:
    """For commands that also run on several ranks. Launchers pass the hidden ones, and export them too."""
    command = click.option("--local_rank", "--local-rank", type=int, hidden=True, expose_value=False)(command)
    command = click.option("--deepspeed", is_flag=True, hidden=True, expose_value=False)(command)
    meaning = "Seconds that a rank waits for a silent one before it ends the job."
    return click.option("--timeout", type=click.FloatRange(min=2), default=TIMEOUT, show_default=True, help=meaning)(
        command
    )


class Command(click.Command):
    """Logs to standard error, and reports a file that cannot be read or written without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        log, handler = logging.getLogger("dist_swsp"), logging.StreamHandler(sys.stderr)
        log.handlers, log.propagate = [handler], False
        log.setLevel(logging.INFO)
        handler.addFilter(lambda _: os.environ.get("RANK", "0") == "0")
        # Collecting the libraries' million objects, while they load and again at exit, would take two seconds.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        try:
            with Interrupts().listening():  # so that SIGTERM unwinds, and no half-written file stays
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise UserError(str(error)) from None


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dist-swsp")
def main() -> None:
    """Train and query Switch Spaces embeddings."""


def with_task(overrides: tuple[str, ...], task: str | None) -> tuple[str, ...]:
    return (*overrides, f"task={task}") if task else overrides


def json_line(answer: Mapping[str, Any]) -> str:
    return json.dumps(answer, ensure_ascii=False).translate(BREAKS)


def listing(title: str, results: Iterable[Mapping[str, Any]]) -> str:
    lines = [title]
    for result in results:
        lines.append(f"{result['score']:10.4f}  {result['name']}" + f"  {result.get('label', '')}".rstrip())
        if "spaces" in result:
            used = ("{space}_{kind} {score:.4f} (weight {weight:.2f})".format(**space) for space in result["spaces"])
            lines.append(f"{'':12}{', '.join(used)}, bias {result['bias']:.4f}")
    return "\n".join(lines)


def reading(overrides: tuple[str, ...]) -> dict[str, Any]:
    """How a command reads the files that it is given beside a run."""
    from dist_swsp.config.recipes import given, settings_from

    for override in overrides:
        if override.partition("=")[0].removeprefix("data.") not in READING:
            raise UserError(f"{override!r} is not a setting of this command: data.{', data.'.join(READING)}.")
    return settings_from(given(None, overrides).items()).data.model_dump(exclude_unset=True)


def read_labels(path: Path | None, overrides: tuple[str, ...], dataset: "Dataset") -> "Labels | None":
    from dist_swsp.config.settings import DataSettings
    from dist_swsp.data.reading.location import Location
    from dist_swsp.tasks.labels import Labels

    settings = DataSettings.model_validate(reading(overrides))
    return Labels(Location.of_file(path), settings, dataset) if path else None


def open_questions(
    path: Path, overrides: tuple[str, ...] = (), labels: Path | None = None, group: Any = None
) -> "Questions":
    """Open a run to be asked with files that are read as the `overrides` say."""
    from dist_swsp.runs.run import Run
    from dist_swsp.serving.opening import questions_for

    questions = questions_for(Run(path), group)
    questions.reading, questions.labels = reading(overrides), read_labels(labels, overrides, questions.dataset)
    return questions
