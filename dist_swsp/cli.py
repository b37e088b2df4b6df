"""The `swsp` command. Heavy libraries are imported inside each command, after its arguments have been checked."""

import json
import logging
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from dist_swsp.errors import UserError

PATH = click.Path(path_type=Path)
recipe_option = click.option("--config", type=PATH, help="A YAML recipe, or a shipped one's name, such as wn18rr.")
task_option = click.option("--task", type=click.Choice(["kg"]), help="kg: link prediction on a graph (the default).")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, one line for each result.")
overrides_argument = click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")


class Command(click.Command):
    """Logs to standard error, and reports a file that cannot be read or written without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        log = logging.getLogger("dist_swsp")
        log.handlers, log.propagate = [logging.StreamHandler(sys.stderr)], False
        log.setLevel(logging.INFO)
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
@click.argument("path", type=PATH)
@click.option("--out", type=PATH, required=True, help="A new folder for the dataset.")
@recipe_option
@task_option
@overrides_argument
def prepare(path: Path, out: Path, config: Path | None, task: str | None, overrides: tuple[str, ...]) -> None:
    """Turn named triples into Parquet shards and vocabularies.

    PATH is one file, which is split for you, or a folder of train, valid and test files.
    """
    from dist_swsp.data import sources
    from dist_swsp.data.dataset import Dataset
    from dist_swsp.recipes import load_settings

    sources.prepare_raw(path, out, load_settings(config, [*overrides, f"task={task}"] if task else overrides))
    click.echo(Dataset(out).summary())


@main.command(cls=Command)
@click.option("--data", type=PATH, help="A prepared dataset, a raw file or a folder of splits. Default: a demo graph.")
@click.option("--out", type=PATH, help="A new folder for the run. Default: one under runs/.")
@recipe_option
@task_option
@click.option("--deepspeed_config", type=PATH, help="The engine's settings. Default: the shipped ds.json.")
@click.option("--local_rank", "--local-rank", type=int, hidden=True, expose_value=False)  # launchers also export it
@click.option("--deepspeed", is_flag=True, hidden=True, expose_value=False)  # DeepSpeed's scripts customarily take it
@overrides_argument
def train(
    data: Path | None,
    out: Path | None,
    config: Path | None,
    task: str | None,
    deepspeed_config: Path | None,
    overrides: tuple[str, ...],
) -> None:
    """Train a model and measure it. Settings are given as in model.k=2."""
    from dist_swsp.recipes import load_engine_settings, load_settings

    settings = load_settings(config, [*overrides, f"task={task}"] if task else overrides)
    engine_settings = load_engine_settings(deepspeed_config)

    from dist_swsp.training import job

    if run := job.train(settings, engine_settings, data, out):
        metrics = json.loads(run.metrics.read_bytes())
        for split in "valid", "test":
            if split in metrics:
                click.echo(_line(split, metrics[split]))
        click.echo(f"run: {run.path}")


@main.command("eval", cls=Command)
@click.argument("path", metavar="RUN", type=PATH)
@click.option("--split", type=click.Choice(["train", "valid", "test"]), default="test", show_default=True)
@json_option
def evaluate(path: Path, split: str, as_json: bool) -> None:
    """Print a run's filtered ranking metrics.

    They are those of the best model on validation, never of one refitted on held-out triples.
    """
    from dist_swsp.parallel.group import Group
    from dist_swsp.ranking import evaluation
    from dist_swsp.run import Run

    run = Run(path)
    if not run.dataset.sizes[split]:
        raise UserError(f"The data of {path} has no {split} triples.")
    metrics = evaluation.evaluate(run.load_model(run.measured(), Group()), run.dataset, split)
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
def predict(
    path: Path,
    head: str | None,
    relation: str | None,
    tail: str | None,
    queries: Path | None,
    k: int,
    include_known: bool,
    as_json: bool,
) -> None:
    """Print the best answers to queries, by name."""
    if any([head, relation, tail]) if queries else not relation or bool(head) == bool(tail):
        raise click.UsageError("Give --head and --relation, or --relation and --tail, or --queries.")

    from dist_swsp.parallel.group import Group
    from dist_swsp.ranking import prediction
    from dist_swsp.run import Run

    run = Run(path)
    asked = prediction.read_queries(queries) if queries else [prediction.Query(head or None, relation or "", tail)]
    for answer in prediction.predict(run.load_model(run.serving(), Group()), run.dataset, asked, k, include_known):
        if as_json:
            click.echo(json.dumps(answer, ensure_ascii=False))
            continue
        lines = [f"{result['score']:10.4f}  {result['name']}" for result in answer["results"]]
        click.echo("\n".join([f"({answer['head'] or '?'}, {answer['relation']}, {answer['tail'] or '?'})", *lines]))


def _line(split: str, metrics: Mapping[str, float]) -> str:
    figures = (
        f"{name} {value:.4f}" if isinstance(value, float) else f"{name} {value}" for name, value in metrics.items()
    )
    return f"{split}: {', '.join(figures)}"
