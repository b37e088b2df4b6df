"""The commands that train a model and measure it."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import click

from dist_swsp.cli.base import (
    PATH,
    Command,
    json_line,
    json_option,
    labels_option,
    launcher_options,
    main,
    overrides_argument,
    read_labels,
    recipe_option,
    run_argument,
    task_option,
    with_task,
)
from dist_swsp.core.errors import UserError
from dist_swsp.parallel.launch import joined


@main.command(cls=Command)
@click.option("--data", help="A prepared dataset, or anything that `prepare` reads. Default: a generated graph.")
@click.option("--out", type=PATH, help="A new folder for the run. Default: one under runs/.")
@recipe_option
@task_option
@click.option("--deepspeed_config", type=PATH, help="The engine's settings. Default: the shipped ds.json.")
@click.option("--resume", is_flag=True, help="Start, continue or finish the run in --out.")
@click.option("--warm-start", metavar="RUN", help="Start from this run's model and settings, matching rows by name.")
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
    warm_start: str | None,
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
        from dist_swsp.config.recipes import load_engine_settings
        from dist_swsp.training import plan
        from dist_swsp.training.request import Request

        earlier = () if warm_start is None else (("train.warm_start", warm_start),)
        given = (*with_task(overrides, task), *earlier)
        request = Request(data, out, config, given, load_engine_settings(deepspeed_config), resume)
        if dry_run:
            settings, dataset = group.once(lambda: request.resolve(ranks or group.size), patient=True)
            request.warn_of_unused(settings, dataset)
            lines = [plan.describe(settings, plan.plan(settings, dataset, ranks or group.size))]
        else:
            from dist_swsp.training import job

            run, metrics = job.train(request, group)
            lines = []
            for split in filter(metrics.get, ("valid", "test")):
                groups = metrics.get("by_history", {}).get(split, {})
                lines += [_line(split, metrics[split]), *(_line(f"{split}, {name}", groups[name]) for name in groups)]
            lines.append(f"run: {run.path}")
        if group.rank == 0:
            click.echo("\n".join(lines))


@main.command("eval", cls=Command)
@run_argument
@click.option("--split", type=click.Choice(["train", "valid", "test"]), default="test", show_default=True)
@click.option("--hide-train-only", is_flag=True, help="Leave the other held-out answers among the rivals.")
@click.option("--relation", "relations", multiple=True, help="Rank only this relation's triples. Repeat it for each.")
@click.option("--by-relation", is_flag=True, help="Also print each relation's metrics.")
@json_option
@launcher_options
def evaluate(
    path: Path,
    split: str,
    hide_train_only: bool,
    relations: tuple[str, ...],
    by_relation: bool,
    as_json: bool,
    timeout: float,
) -> None:
    """Print a run's filtered ranking metrics.

    They are those of the best model on validation, never of one refitted on held-out data.
    """
    with joined(timeout, engine=False) as group:
        from dist_swsp.data.dataset import SPLITS
        from dist_swsp.runs.run import Run

        run = Run(path)
        if not run.dataset.sizes[split]:
            raise UserError(f"The data of {path} has no {split} {run.dataset.noun}.")
        if split != "train" and not run.dataset.ranked(split):
            raise UserError(f"The model that {path} started from may have seen all of the {split} {run.dataset.noun}.")
        source = group.once(run.measured)
        run.warn_if_unfinished(source)
        source.verify(group)
        problem, known = run.problem(), SPLITS[:1] if hide_train_only else SPLITS
        if relations or by_relation:
            problem.measure_only(relations)
        metrics = problem.evaluate(run.open_model(source, group), split, known=known)
        rows = metrics.groups.get(name := "by_relation" if by_relation else "by_history", {})
        if group.rank == 0 and as_json:
            click.echo(json_line(metrics | {name: rows} if rows else metrics))
        elif group.rank == 0:
            click.echo("\n".join(_line(name, row) for name, row in [(split, metrics), *rows.items()]))


def _line(split: str, metrics: Mapping[str, float]) -> str:
    figures = (f"{name} {value:.4f}" for name, value in metrics.items() if name != "queries")
    return f"{split}: {', '.join(figures)} ({metrics['queries']:,} queries)"


@main.command(cls=Command)
@click.argument("arguments", metavar="RUN... [KEY=VALUE]...", nargs=-1, required=True)
@click.option("--out", type=PATH, default="report.html", show_default=True)
@labels_option
def report(arguments: tuple[str, ...], out: Path, labels: Path | None) -> None:
    """Write one self-contained HTML page that describes a run, or compares several."""
    from dist_swsp.serving.report import page

    overrides = tuple(text for text in arguments[1:] if re.match(r"data\.\w+=", text))
    page.write(
        [Path(text) for text in arguments if text not in overrides], out, partial(read_labels, labels, overrides)
    )
    click.echo(f"report: {out}")
