"""Defines the command that measures a trained model."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from dist_swsp.cli import options
from dist_swsp.cli.base import ask, echo_once, group_for, json_line, main, wants_evidence
from dist_swsp.core.errors import UserError
from dist_swsp.serving.opening import open_run, open_stored
lazy from dist_swsp.data.dataset import SPLITS

type Names = tuple[str, ...]
type Report = tuple[Mapping[str, Any], list[str]]  # as JSON, and as lines

APART = "by_history", "by_novelty"  # the groups of queries whose metrics are always shown


@main.command("eval")
@options.run
@click.option("--split", type=click.Choice(["train", "valid", "test"]), default="test", show_default=True)
@click.option("--data", type=options.INPUT, help="Measure the model that answers queries on these later records.")
@click.option("--hide-train-only", is_flag=True, help="Leave the other held-out answers among the rivals.")
@click.option("--relation", "relations", multiple=True, help="Rank only this relation's triples. Repeat it for each.")
@click.option("--by-relation", is_flag=True, help="Also print each relation's metrics.")
@click.option("--by-label", is_flag=True, help="Also print each label's precision, recall and F1.")
@options.as_json
@options.launcher
@options.overrides
def evaluate(
    path: Path, data: Path | None, by_label: bool, as_json: bool, timeout: float, overrides: Names, **of_split: Any
) -> None:
    """Print a run's filtered ranking metrics.

    On a split, they are those of the best model on validation, never of one refitted on held-out data.
    """
    sources = map(click.get_current_context().get_parameter_source, of_split)
    if data and ParameterSource.COMMANDLINE in sources:
        raise click.UsageError("--data goes with none of --split, --hide-train-only, --relation and --by-relation.")
    with group_for(path, timeout) as group:
        if data:
            found, lines = _on_later(path, group, overrides, by_label, data)
        else:
            found, lines = _on_split(path, group, overrides, by_label, **of_split)
        if "labels" in found:
            lines += _format_labels(found["labels"], by_label)
        echo_once(group, json_line(found) if as_json else "\n".join(lines))


def _on_split(
    path: Path,
    group: Any,
    overrides: Names,
    by_label: bool,
    split: str,
    hide_train_only: bool,
    relations: Names,
    by_relation: bool,
) -> Report:
    run, (weighs, others) = open_run(path, "measuring without --data"), wants_evidence(overrides)
    if others:
        raise UserError(f"{others[0]!r} is not a setting of this command: train.evidence.")
    if not run.dataset.sizes[split]:
        raise UserError(f"The data of {path} has no {split} {run.dataset.noun}.")
    if split != "train" and not run.dataset.ranked(split):
        raise UserError(f"The model that {path} started from may have seen all of the {split} {run.dataset.noun}.")
    source = group.once(run.measured)
    run.warn_if_unfinished(source)
    source.verify(group)
    labels = {"labels": run.questions(group, evidence=weighs, split=split).classified(split)} if by_label else {}
    problem, known = run.problem(), SPLITS[:1] if hide_train_only else SPLITS
    if relations or by_relation:
        problem.measure_only(relations)
    evidence = run.open_evidence(split=split) if weighs else None
    metrics = problem.evaluate(run.open_model(source, group), split, known=known, evidence=evidence)
    groups = {kind: rows for kind, rows in metrics.groups.items() if kind in APART or by_relation}
    named = [(split, metrics), *(row for rows in groups.values() for row in rows.items())]
    named += [(f"embeddings alone, {split}", metrics.embeddings)] * bool(evidence)
    return {**metrics, **groups, **labels}, [format_metrics(name, row) for name, row in named]


def _on_later(path: Path, group: Any, overrides: Names, by_label: bool, data: Path) -> Report:
    questions = ask(stored := open_stored(path), overrides, group=group)
    if by_label:
        questions.require_classifier()
    found = questions.measure(data, stored.seen_in_training())
    counts = found["records"]
    seen = "A bundle cannot tell which were trained on"
    if counts["seen"] is not None:
        seen = f"Seen by the model, and left out: {counts['seen']:,}"
    unknown = f"With an unknown name, and ranked last: {counts['with_unknown_names']:,}"
    rows = {"later": {name: value for name, value in found.items() if not isinstance(value, dict)}}
    rows |= {"later, known names": found.get("known_names", {}), "embeddings alone, later": found.get("embeddings", {})}
    lines = [format_metrics(name, row) for name, row in rows.items() if row]
    return found, [f"{counts['all']:,} {questions.dataset.noun}. {seen}. {unknown}.", *lines]


def _format_labels(found: Mapping[str, Any], by_label: bool) -> Iterator[str]:
    rule = "best label" if found["threshold"] is None else f"labels from probability {found['threshold']:.4f}"
    yield format_metrics(rule, {name: found[name] for name in ("precision", "recall", "f1", "macro_f1", "queries")})
    yield from (format_metrics(*row) for row in found["by_label"].items() if by_label)


def format_metrics(title: str, metrics: Mapping[str, float]) -> str:
    """Format some metrics as one line."""
    figures = (f"{name} {value:.4f}" for name, value in metrics.items() if name != "queries")
    return f"{title}: {', '.join(figures)} ({metrics['queries']:,} queries)"
