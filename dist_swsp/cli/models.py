"""Defines the commands that train a model and report on it."""

import re
from functools import partial
from pathlib import Path

import click

from dist_swsp.cli import options
from dist_swsp.cli.base import echo_once, main, read_labels
from dist_swsp.cli.evaluation import APART, format_metrics
from dist_swsp.cli.options import PATH
from dist_swsp.parallel.launch import joined


@main.command()
@click.option("--data", help="A prepared dataset, or anything that `prepare` reads. Default: a generated graph.")
@click.option("--out", type=PATH, help="A new folder for the run. Default: one under runs/.")
@options.settings
@options.features
@click.option("--deepspeed_config", type=PATH, help="The engine's settings. Default: the shipped ds.json.")
@click.option("--resume", is_flag=True, help="Start, continue or finish the run in --out.")
@click.option("--warm-start", metavar="RUN", help="Start from this run's model and settings, matching rows by name.")
@click.option("--dry-run", is_flag=True, help="Print each rank's memory and traffic, estimate a step's time, and stop.")
@click.option("--ranks", type=click.IntRange(1, 4096), help="The ranks that --dry-run plans for. Default: this job's.")
@click.option("--link-speed", type=click.FloatRange(min=0.001), help="The GB/s between GPUs that --dry-run assumes.")
@options.launcher
def train(
    data: str | None,
    out: Path | None,
    config: Path | None,
    deepspeed_config: Path | None,
    resume: bool,
    warm_start: str | None,
    dry_run: bool,
    ranks: int | None,
    link_speed: float | None,
    timeout: float,
    overrides: tuple[str, ...],
) -> None:
    """Train a model and measure it. Settings are given as in model.k=2."""
    if resume and not out:
        raise click.UsageError("--resume needs --out, the run to continue.")
    if ranks and not dry_run:
        raise click.UsageError("--ranks goes with --dry-run. To train on several, use a launcher: see docs/scaling.md.")
    if link_speed and not dry_run:
        raise click.UsageError("--link-speed goes with --dry-run.")
    with joined(timeout, engine=not dry_run) as group:
        from dist_swsp.config.recipes import load_engine_settings
        from dist_swsp.training import estimate, plan
        from dist_swsp.training.request import Request

        earlier = () if warm_start is None else (("train.warm_start", warm_start),)
        request = Request(data, out, config, (*overrides, *earlier), load_engine_settings(deepspeed_config), resume)
        if dry_run:
            settings, dataset = group.once(lambda: request.resolve(ranks or group.size), patient=True)
            request.warn_of_unused(settings, dataset)
            lines = [plan.describe(settings, plan.plan(settings, dataset, ranks or group.size))]
            lines += ["", estimate.describe(settings, dataset, ranks or group.size, link_speed)]
        else:
            from dist_swsp.training import job

            run, metrics = job.train(request, group)
            lines = []
            for split in filter(metrics.get, ("valid", "test")):
                lines.append(format_metrics(split, metrics[split]))
                rows = (row for kind in APART for row in metrics.get(kind, {}).get(split, {}).items())
                lines += [format_metrics(f"{split}, {name}", row) for name, row in rows]
                if metrics.get("evidence", {}).get("used"):
                    lines.append(format_metrics(f"embeddings alone, {split}", metrics["embeddings"][split]))
            popular = metrics.get("popularity", {}).items()
            lines += [format_metrics(f"popularity alone, {split}", row) for split, row in popular]
            lines.append(f"run: {run.path}")
        echo_once(group, "\n".join(lines))


@main.command()
@click.argument("arguments", metavar="RUN... [KEY=VALUE]...", nargs=-1, required=True)
@click.option("--out", type=PATH, default="report.html", show_default=True)
@options.labels
def report(arguments: tuple[str, ...], out: Path, labels: Path | None) -> None:
    """Write one self-contained HTML page that describes a run, or compares several."""
    from dist_swsp.serving.report import page

    overrides = tuple(text for text in arguments[1:] if re.match(r"data\.\w+=", text))
    runs = [Path(text) for text in arguments if text not in overrides]
    page.write(runs, out, partial(read_labels, labels, overrides))
    click.echo(f"report: {out}")
