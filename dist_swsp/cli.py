"""The `swsp` command. Heavy libraries are imported inside each command, after its arguments have been checked."""

import atexit
import gc
import json
import logging
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from dist_swsp.errors import UserError
from dist_swsp.parallel.launch import TIMEOUT, joined

PATH = click.Path(path_type=Path)
recipe_option = click.option("--config", type=PATH, help="A YAML recipe, or a shipped one's name, such as wn18rr.")
task_option = click.option("--task", type=click.Choice(["kg"]), help="kg: link prediction on a graph (the default).")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, one line for each result.")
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
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise UserError(str(error)) from None


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dist-swsp")
def main() -> None:
    """Train and query Switch Spaces embeddings."""


@main.command(cls=Command)
@click.argument("path")
@click.option("--out", type=PATH, required=True, help="A new folder for the dataset.")
@recipe_option
@task_option
@overrides_argument
def prepare(path: str, out: Path, config: Path | None, task: str | None, overrides: tuple[str, ...]) -> None:
    """Turn named triples into Parquet shards and vocabularies.

    PATH is one file or Parquet table, which is split for you, or a folder of train, valid and test. It may be a URI
    such as s3://bucket/graph.
    """
    from dist_swsp.data.dataset import Dataset
    from dist_swsp.data.sources import Raw
    from dist_swsp.parallel.interrupts import Interrupts
    from dist_swsp.recipes import load_settings

    settings = load_settings(config, _with_task(overrides, task))
    with Interrupts().listening():
        Raw(path, settings.data).prepare(out, settings)
    click.echo(Dataset(out).summary())


@main.command(cls=Command)
@click.option("--data", help="A prepared dataset, or anything that `prepare` reads. Default: a generated graph.")
@click.option("--out", type=PATH, help="A new folder for the run. Default: one under runs/.")
@recipe_option
@task_option
@click.option("--deepspeed_config", type=PATH, help="The engine's settings. Default: the shipped ds.json.")
@click.option("--resume", is_flag=True, help="Start, continue or finish the run in --out.")
@click.option("--dry-run", is_flag=True, help="Print each rank's tables, memory and traffic, and do not train.")
@click.option("--ranks", type=click.IntRange(1, 4096), help="The ranks that --dry-run plans for. Default: this job's.")
@launcher_options
@overrides_argument
def train(
    data: str | None,
    out: Path | None,
    config: Path | None,
    task: str | None,
    deepspeed_config: Path | None,
    resume: bool,
    dry_run: bool,
    ranks: int | None,
    timeout: float,
    overrides: tuple[str, ...],
) -> None:
    """Train a model and measure it. Settings are given as in model.k=2."""
    if resume and not out:
        raise click.UsageError("--resume needs --out, the run to continue.")
    if ranks and not dry_run:
        raise click.UsageError("--ranks goes with --dry-run. To train on several, use a launcher: see docs/scaling.md.")
    with joined(timeout, engine=not dry_run) as group:
        from dist_swsp.recipes import load_engine_settings
        from dist_swsp.training import plan
        from dist_swsp.training.request import Request

        request = Request(
            data, out, config, _with_task(overrides, task), load_engine_settings(deepspeed_config), resume
        )
        if dry_run:
            settings, dataset = group.once(lambda: request.resolve(ranks or group.size), patient=True)
            lines = [plan.describe(settings, plan.plan(settings, dataset, ranks or group.size))]
        else:
            from dist_swsp.training import job

            run, metrics = job.train(request, group)
            lines = [_line(split, metrics[split]) for split in ("valid", "test") if split in metrics]
            lines.append(f"run: {run.path}")
        if group.rank == 0:
            click.echo("\n".join(lines))


@main.command("eval", cls=Command)
@click.argument("path", metavar="RUN", type=PATH)
@click.option("--split", type=click.Choice(["train", "valid", "test"]), default="test", show_default=True)
@json_option
@launcher_options
def evaluate(path: Path, split: str, as_json: bool, timeout: float) -> None:
    """Print a run's filtered ranking metrics.

    They are those of the best model on validation, never of one refitted on held-out triples.
    """
    with joined(timeout, engine=False) as group:
        from dist_swsp.ranking import evaluation
        from dist_swsp.run import Run

        run = Run(path)
        if not run.dataset.sizes[split]:
            raise UserError(f"The data of {path} has no {split} triples.")
        source = group.once(run.measured)
        source.verify(group)
        metrics = evaluation.evaluate(run.open_model(source, group), run.dataset, split)
        if group.rank == 0:
            click.echo(json.dumps(metrics) if as_json else _line(split, metrics))


@main.command(cls=Command)
@click.argument("path", metavar="RUN", type=PATH)
@click.option("--head", help="Ask for the tails of this entity.")
@click.option("--relation")
@click.option("--tail", help="Ask for the heads of this entity.")
@click.option("--queries", type=PATH, help="A file of lines head<TAB>relation<TAB>? or ?<TAB>relation<TAB>tail.")
@click.option("-k", type=click.IntRange(min=1), default=10, show_default=True, help="Answers for each query.")
@click.option("--include-known", is_flag=True, help="Also list answers that the data already has.")
@json_option
@launcher_options
def predict(
    path: Path,
    head: str | None,
    relation: str | None,
    tail: str | None,
    queries: Path | None,
    k: int,
    include_known: bool,
    as_json: bool,
    timeout: float,
) -> None:
    """Print the best answers to queries, by name."""
    if any([head, relation, tail]) if queries else not relation or bool(head) == bool(tail):
        raise click.UsageError("Give --head and --relation, or --relation and --tail, or --queries.")
    with joined(timeout, engine=False) as group:
        from dist_swsp.ranking import prediction
        from dist_swsp.run import Run

        run = Run(path)
        asked = prediction.read_queries(queries) if queries else [prediction.Query(head or None, relation or "", tail)]
        model = run.open_model(group.once(run.serving), group)
        for answer in prediction.predict(model, run.dataset, asked, k, include_known):
            if group.rank == 0:
                click.echo(json.dumps(answer, ensure_ascii=False) if as_json else _listing(answer))


@main.command(cls=Command)
@click.argument("axis", type=click.Choice(["spaces", "k", "ranks"]))
@click.argument("values")
@click.option("--out", type=PATH, required=True, help="A folder for the runs, the table and the plot.")
@click.option("--data", help="As for `train`.")
@recipe_option
@click.option("--ranks", type=click.IntRange(min=1), default=1, show_default=True, help="Unless they are the axis.")
@click.option("--batch-per-space", type=click.IntRange(min=1), help="Grow the batch with the number of spaces.")
@overrides_argument
def sweep(
    axis: str,
    values: str,
    out: Path,
    data: str | None,
    config: Path | None,
    ranks: int,
    batch_per_space: int | None,
    overrides: tuple[str, ...],
) -> None:
    """Train once for each of VALUES, such as 4,8,16, of the number of spaces, of K or of the ranks on this host.

    It writes sweep.csv and sweep.png. Repeating the command continues it.
    """
    if not all(value.isdecimal() and int(value) for value in values.split(",")):
        raise click.UsageError(f"VALUES are positive numbers such as 4,8,16, not {values!r}.")

    from dist_swsp.sweep import Sweep

    numbers = [int(value) for value in values.split(",")]
    click.echo(Sweep(axis, out, data, config, overrides, ranks, batch_per_space).run(numbers))


def _with_task(overrides: tuple[str, ...], task: str | None) -> tuple[str, ...]:
    return (*overrides, f"task={task}") if task else overrides


def _line(split: str, metrics: Mapping[str, float]) -> str:
    figures = (f"{name} {value:.4f}" for name, value in metrics.items() if name != "queries")
    return f"{split}: {', '.join(figures)} ({metrics['queries']:,} queries)"


def _listing(answer: Mapping[str, Any]) -> str:
    query = f"({answer['head'] or '?'}, {answer['relation']}, {answer['tail'] or '?'})"
    return "\n".join([query, *(f"{result['score']:10.4f}  {result['name']}" for result in answer["results"])])
