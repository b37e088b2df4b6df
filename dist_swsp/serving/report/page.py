"""Assembles the report. The page loads no files and runs no scripts, and the template escapes all text."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from dist_swsp.config.recipes import by_key
from dist_swsp.core.storage import new_file, require_own
from dist_swsp.data.dataset import Dataset
from dist_swsp.evidence.calibration import Calibration, error
from dist_swsp.serving.opening import open_run
from dist_swsp.serving.report import curves, views
from dist_swsp.tasks.labels import Labels

MARK = b'<meta name="generator" content="dist-swsp">'
RELATIONS = 300  # with the most queries
LABELS = 300  # the same

LabelsFor = Callable[[Dataset], Labels | None]


def write(paths: Sequence[Path], out: Path, labels: LabelsFor) -> None:
    """Write the report on the runs in `paths`. It may replace an earlier report, but no other file."""
    require_own(out, MARK, "report")
    with new_file(out) as scratch:
        runs = [_describe_run(path, labels) for path in paths]
        templates = Environment(loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined)
        page = templates.get_template("page.html").render(
            runs=runs,
            colours=curves.COLOURS,
            charts=curves.charts([run["series"] for run in runs]),
            settings=_settings(runs),
            metrics=list(dict.fromkeys(name for run in runs for name in run["measured"])),
            relations=_relations(runs),
            shown={name: label for run in runs for name, label in run["shown"].items()},
            most_labels=LABELS,
            comparable=len({(run["fingerprint"], run["split"]) for run in runs}) == 1,
        )
        scratch.write_text(page, "utf-8", "backslashreplace")


def _describe_run(path: Path, labels_for: LabelsFor) -> dict[str, Any]:
    run = open_run(path, "a report")
    metrics, series, questions = run.read_metrics(), curves.read(run), run.questions()
    split = "test" if "test" in metrics else "valid"
    questions.labels = labels_for(run.dataset)
    return {
        "name": str(path),
        "data": run.dataset.summary().split("\n"),
        "fingerprint": (run.dataset.facts.fingerprint, *sorted(run.dataset.settings.relations or [])),
        "shown": questions.relation_labels(),
        "settings": by_key(run.settings),
        "split": split,
        "measured": metrics.get(split, {}),
        "embeddings": metrics["embeddings"].get(split, {}) if metrics.get("evidence", {}).get("used") else {},
        "calibration": _calibration(questions.calibration, metrics),
        "labels": run.questions(split=split).classified(split) if questions.classifies and metrics.get(split) else None,
        "protocol": metrics.get("protocol", {}).get(split),
        "by_relation": metrics.get("by_relation", {}).get(split, {}),
        "train": metrics["train"],
        "series": series,
        **views.describe_model(run, questions),
    }


def _calibration(calibration: Calibration | None, metrics: dict[str, Any]) -> dict[str, Any] | None:
    if not calibration:
        return None
    fitted_on, bins = metrics["evidence"]["fitted_on"], calibration.bins
    return {"bins": bins, "error": error(bins), "threshold": calibration.threshold, "fitted_on": fitted_on}


def _settings(runs: list[dict[str, Any]]) -> list[str]:
    """Return the keys of the settings to show: the spaces, K, and those in which the runs differ."""
    differing = [key for key in runs[0]["settings"] if len({repr(run["settings"][key]) for run in runs}) > 1]
    return list(dict.fromkeys(["model.spaces", "model.k", *differing]))


def _relations(runs: list[dict[str, Any]]) -> list[str]:
    queries = {name: row["queries"] for run in runs for name, row in run["by_relation"].items()}
    return sorted(queries, key=lambda name: (-queries[name], name))[:RELATIONS]
