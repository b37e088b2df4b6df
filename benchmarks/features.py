"""Times each feature as a command and from Python: python benchmarks/features.py TASK:DATA [...]

The models train for one epoch. The Python calls are made on a model that is already loaded.
"""

import sys
import tempfile
import time
from pathlib import Path

from common import BIN, hardware, measured, print_table

import dist_swsp
from dist_swsp.runs.run import Run

QUERIES = 1000
QUICK = {"train.epochs": 1, "train.refit": False}


def examples(task, dataset):
    """Return a name, and the parts of a query by option, and the same query in a list."""
    if task == "kg":
        (name,), (relation,) = dataset.names("entities", [0]), dataset.names("relations", [0])
        return name, {"head": name, "relation": relation}, (name, relation, None)
    (name,), (asker,) = (dataset.names(kind, [0]) for kind in {"rec": ("items", "users"), "text": ("words",) * 2}[task])
    return name, {"user" if task == "rec" else "text": asker}, asker


def timings(task, data, scratch):
    """Yield each feature's command, and its Python call if it has one."""
    prepared, run, settings = scratch / "data", scratch / "run", [f"{key}={value}" for key, value in QUICK.items()]
    yield (
        ["prepare", data, "--task", task, "--out", prepared],
        lambda: dist_swsp.prepare(data, scratch / "d", task=task),
    )
    yield ["inspect", prepared], None
    yield (
        ["train", "--data", prepared, "--out", run, *settings],
        lambda: dist_swsp.train(prepared, scratch / "r", settings=QUICK),
    )
    yield ["eval", run], None
    model, (name, parts, query) = dist_swsp.load(run), examples(task, Run(run).dataset)
    model.predict(**parts)
    row = [part or "?" for part in query] if task == "kg" else [query]
    (scratch / "queries").write_text(("\t".join(row) + "\n") * QUERIES)
    (scratch / "records").write_text("\t".join([*parts.values(), name]) + "\n")
    yield ["predict", run, *(f"--{part}={value}" for part, value in parts.items())], lambda: model.predict(**parts)
    yield ["predict", run, "--queries", scratch / "queries"], lambda: list(model.predict_many([query] * QUERIES))
    if task != "text":
        yield ["score", run, scratch / "records"], lambda: model.score([(*parts.values(), name)])
    yield ["neighbors", run, name], lambda: model.neighbours(name, of="words" if task == "text" else None)
    yield ["export", run, "--out", scratch / "one.parquet"], lambda: model.export(scratch / "two.parquet")
    yield ["report", run, "--out", scratch / "one.html"], lambda: model.report(scratch / "two.html")


def column(task, data):
    found = {"Seconds: command, Python": Path(data).name}
    with tempfile.TemporaryDirectory() as scratch:
        for arguments, call in timings(task, data, Path(scratch)):
            cell, started = f"{measured(BIN / 'swsp', *arguments).seconds:.1f}", time.perf_counter()
            if call:
                call()
                cell += f", {time.perf_counter() - started:.3f}"
            found[f"`{arguments[0]}`" + f", {QUERIES:,} queries" * ("--queries" in arguments)] = cell
    return found


if __name__ == "__main__":
    print(hardware())
    print_table([column(*dataset.split(":", 1)) for dataset in sys.argv[1:]], turned=True)
