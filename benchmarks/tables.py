"""Step time and memory as the tables grow and are split, and ranking around a hub.

python benchmarks/tables.py    (needs 12 GiB of memory and 25 GiB of disk)
"""

import shutil
import statistics
import tempfile
from pathlib import Path

from common import BIN, hardware, measured, mib, print_table, train
from generated import write_triples
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

OPTIONS = [
    "adapt=false",
    "model.spaces=P32*2,D32*2,E32",
    "train.batch_size=4096",
    "train.max_steps=300",
    "train.log_every=20",
]
OPTIONS += ["train.valid_every=1000"]
HUB = 1_000_000


def prepared(folder, entities):
    write_triples(folder / "raw/train.tsv", max(entities, 1_000_000), entities)
    write_triples(folder / "raw/test.tsv", 50, entities, seed=1)
    measured(BIN / "swsp", "prepare", folder / "raw", "--out", folder / "data")
    return folder / "data"


def tables(scratch):
    rows = []
    for entities, layouts in (100_000, [1]), (10_000_000, [1, 4]):
        data, out = prepared(scratch / str(entities), entities), scratch / "run"
        for ranks in layouts:
            metrics, (seconds, *_) = train(ranks, out, "--data", data, *OPTIONS)
            speeds = EventAccumulator(str(out / "tensorboard")).Reload().Scalars("train/samples_per_s")
            evaluating, eval_peak, _ = measured(BIN / "swsp", "eval", out)
            rows.append(
                {
                    "Entities": f"{entities:,}",
                    "Ranks": ranks,
                    "Median step, ms": f"{4096e3 / statistics.median(point.value for point in speeds):.1f}",
                    "Mean step, ms": f"{1e3 * metrics['train']['seconds'] / metrics['train']['steps']:.1f}",
                    "Peak above idle per rank, MiB": ", ".join(map(mib, metrics["train"]["peak_bytes_per_rank"])),
                    "Last loss": f"{metrics['train']['loss']:.4f}",
                    "Whole job, s": f"{seconds:.0f}",
                    "`swsp eval`, s": f"{evaluating:.0f}",
                    "Its whole peak, MiB": mib(eval_peak),
                }
            )
            shutil.rmtree(out)
    print_table(rows)


def hub(scratch):
    """Time ranking on two graphs of one size. In the second, half of the queries have a million known answers."""
    rows = []
    for name, head in ("A chain", lambda i: i + 1), ("A hub", lambda i: "hub"):
        (raw := scratch / name).mkdir()
        (raw / "train.tsv").write_text("".join(f"{head(i)}\tr\t{i}\n" for i in range(HUB)))
        (raw / "test.tsv").write_text("".join(f"{head(i)}\tr\t{i}\n" for i in range(HUB, HUB + 500)))
        measured(BIN / "swsp", "prepare", raw, "--out", raw / "data")
        options = ["--timeout", 5, "--data", raw / "data", *OPTIONS, "train.max_steps=20"]
        report = train(2, raw / "run", *options)[0]["train"]
        rows.append(
            {
                "Two ranks, `--timeout 5`": name,
                "Ranking 1,000 queries, s": f"{report['final_ranking_seconds']:.1f}",
                "Peak above idle per rank, MiB": ", ".join(map(mib, report["peak_bytes_per_rank"])),
            }
        )
    print_table(rows)


if __name__ == "__main__":
    print(hardware())
    for benchmark in tables, hub:
        with tempfile.TemporaryDirectory() as folder:
            benchmark(Path(folder))
