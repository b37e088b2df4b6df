"""Single queries to a loaded model, and the memory of the commands as the graph grows.

python benchmarks/serving.py RUN_OF_A_GRAPH    (latency)
python benchmarks/serving.py                   (memory; needs 6 GiB of it, and 10 GiB of disk)
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import BIN, hardware, measured, mib, print_table, train
from generated import write_triples

import dist_swsp
from dist_swsp.tasks.datasets import open_dataset

QUERIES = 1000


def latency(path):
    started, rng = time.perf_counter(), np.random.default_rng(0)
    model, dataset = dist_swsp.load(path), open_dataset(Path(path, "data"))
    heads, relations = (
        dataset.names(kind, rng.integers(dataset.facts.in_train[kind], size=QUERIES))
        for kind in ("entities", "relations")
    )
    model.predict(heads[0], relations[0])
    rows = [{"Call": "`load` and the first query", "Median, ms": f"{1e3 * (time.perf_counter() - started):.0f}"}]
    calls = {
        "`predict`": model.predict,
        "`explain`": model.explain,
        "`score`": lambda head, relation: model.score([(head, relation, head)]),
        "`neighbours`": lambda head, _: model.neighbours(head),
    }
    for name, call in calls.items():
        times = []
        for query in list(zip(heads, relations, strict=True))[: QUERIES if name == "`predict`" else 50]:
            started = time.perf_counter()
            call(*query)
            times.append(1e3 * (time.perf_counter() - started))
        rows.append(
            {"Call": name, "Median, ms": f"{np.median(times):.1f}", "99%, ms": f"{np.quantile(times, 0.99):.1f}"}
        )
    rows[0]["99%, ms"] = ""
    print_table(rows)


def memory(scratch, entities):
    write_triples(scratch / "raw/train.tsv", entities, entities)
    measured(BIN / "swsp", "prepare", scratch / "raw", "--out", scratch / "data")
    train(
        1,
        run := scratch / "run",
        "--data",
        scratch / "data",
        "adapt=false",
        "model.spaces=P16,D16,E16",
        "train.max_steps=20",
    )
    asked = range(0, entities, entities // QUERIES)
    (scratch / "queries").write_text("".join(f"/entity/{i}\t/relation/{i % 97}\t?\n" for i in asked))
    commands = {
        f"`predict`, {QUERIES:,} queries": ["predict", run, "--queries", scratch / "queries", "--json"],
        "`export` to Parquet": ["export", run, "--format=parquet", "--out", scratch / "vectors.parquet"],
        "`neighbors`": ["neighbors", run, "/entity/7"],
    }
    done = {name: measured(BIN / "swsp", *command) for name, command in commands.items()}
    size = sum(file.stat().st_size for file in run.glob("checkpoints/*/*.npy"))
    cells = {name: f"{mib(peak)} MiB, {seconds:.0f} s" for name, (seconds, peak, _) in done.items()}
    return {"Entities": f"{entities:,}", "Checkpoint": f"{mib(size)} MiB", **cells}


if __name__ == "__main__":
    print(hardware())
    if sys.argv[1:]:
        latency(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as folder:
            print_table([memory(Path(folder, str(size)), size) for size in (1_000_000, 10_000_000)])
