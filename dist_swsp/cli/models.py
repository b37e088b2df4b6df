"""The commands that train a model and use it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from dist_swsp.cli.base import (
    PATH,
    Command,
    json_line,
    json_option,
    launcher_options,
    listing,
    main,
    overrides_argument,
    recipe_option,
    run_argument,
    task_option,
    with_task,
)
from dist_swsp.errors import UserError
from dist_swsp.parallel.launch import joined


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

        request = Request(data, out, config, with_task(overrides, task), load_engine_settings(deepspeed_config), resume)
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
@run_argument
@click.option("--split", type=click.Choice(["train", "valid", "test"]), default="test", show_default=True)
@click.option("--hide-train-only", is_flag=True, help="Leave the other held-out answers among the rivals.")
@json_option
@launcher_options
def evaluate(path: Path, split: str, hide_train_only: bool, as_json: bool, timeout: float) -> None:
    """Print a run's filtered ranking metrics.

    They are those of the best model on validation, never of one refitted on held-out data.
    """
    with joined(timeout, engine=False) as group:
        from dist_swsp.data.dataset import SPLITS
        from dist_swsp.run import Run
        from dist_swsp.tasks import task_for

        run = Run(path)
        if not run.dataset.sizes[split]:
            raise UserError(f"The data of {path} has no {split} {run.dataset.noun}.")
        source = group.once(run.measured)
        source.verify(group)
        task, known = task_for(run.settings, run.dataset), SPLITS[:1] if hide_train_only else SPLITS
        metrics = task.evaluate(run.open_model(source, group), split, known=known)
        if group.rank == 0:
            click.echo(json.dumps(metrics) if as_json else _line(split, metrics))


@main.command(cls=Command)
@run_argument
@click.option("--head", help="Ask for the tails of this entity.")
@click.option("--relation")
@click.option("--tail", help="Ask for the heads of this entity.")
@click.option("--user", help="Ask for items for this user.")
@click.option("--item", "items", multiple=True, help="Ask for a new user who has this item. Repeat it for each.")
@click.option("--text", help="Ask for the labels of this text, or for the documents that match it.")
@click.option(
    "--queries", type=PATH, help="A file of users, of texts, or of head<TAB>relation<TAB>? and ?<TAB>relation<TAB>tail."
)
@click.option("--documents", type=PATH, help="With a text model, search these documents, one a line.")
@click.option("-k", type=click.IntRange(min=1), default=10, show_default=True, help="Answers for each query.")
@click.option("--include-known", is_flag=True, help="Also list answers that the data already has.")
@json_option
@launcher_options
def predict(
    path: Path,
    head: str | None,
    relation: str | None,
    tail: str | None,
    user: str | None,
    items: tuple[str, ...],
    text: str | None,
    queries: Path | None,
    documents: Path | None,
    k: int,
    include_known: bool,
    as_json: bool,
    timeout: float,
) -> None:
    """Print the best answers to queries, by name."""
    triple = any([head, relation, tail])
    ways = sum(map(bool, [triple, user, items, text is not None, queries]))
    if ways != 1 or (triple and (not relation or bool(head) == bool(tail))):
        raise click.UsageError(
            "Give --head and --relation, or --relation and --tail, or --user, --item, --text or --queries."
        )
    with joined(timeout, engine=False) as group:
        from dist_swsp import serving
        from dist_swsp.ranking.prediction import Query
        from dist_swsp.run import Run

        asked = queries or (Query(head or None, relation or "", tail) if triple else user or items)
        asked = asked if text is None else serving.Text(text)
        for answer in serving.answers(Run(path), group, asked, k, include_known, documents):
            if group.rank == 0:
                click.echo(json_line(answer) if as_json else _listing(answer))


def _line(split: str, metrics: Mapping[str, float]) -> str:
    figures = (f"{name} {value:.4f}" for name, value in metrics.items() if name != "queries")
    return f"{split}: {', '.join(figures)} ({metrics['queries']:,} queries)"


def _listing(answer: Mapping[str, Any]) -> str:
    if "relation" in answer:
        query = f"({answer['head'] or '?'}, {answer['relation']}, {answer['tail'] or '?'})"
    elif "text" in answer:
        query = f"For {answer['text'][:100]!r}"
    else:
        query = f"For {answer['user'] or ', '.join(answer['items'])}"
    return listing(query, answer["results"])
