"""Measures when several spaces pay: python benchmarks/switching.py PART [...] --data FOLDER --out FOLDER

The data folder holds wn18rr, fb15k-237, fb15k, ml-1m, cooking and decagon. Finished runs leave their results in the
output folder, so repeating a command continues it. All figures are of a sample of the validation split.
"""

import argparse
import hashlib
import json
from pathlib import Path
from statistics import mean, stdev

import corpora
from common import hardware, print_table
from matplotlib.figure import Figure

from dist_swsp.config.engine import EngineSettings
from dist_swsp.parallel.launch import joined
from dist_swsp.tasks.datasets import resolve
from dist_swsp.tasks.defaults import load_settings
from dist_swsp.tasks.registry import problem_for
from dist_swsp.training.learner import Learner
from dist_swsp.training.loop import Loop, Progress

QUERIES = 12_000
COUNTS = 4, 16, 64
SINGLE = {  # each dataset's task, its path, and the kind, width and score of its single space
    "WN18RR": ("kg", "wn18rr", "P", 128, "swise"),
    "FB15k-237": ("kg", "fb15k-237", "E", 128, "complex"),
    "ML-1M": ("rec", "ml-1m/interactions.tsv.gz", "E", 64, "distance"),
    "cooking": ("text", "cooking", "E", 100, "dot"),
}
SHORT = {"decagon": ["train.epochs=2", "train.negatives=256"], "fb15k": ["train.epochs=4", "train.negatives=512"]}


class Unsaved(Loop):
    """Trains to the end, with no validation and no checkpoint."""

    def attend(self, late):
        self.progress.finished = self.progress.step >= self.last

    def divergence(self):
        return "The loss is not finite."


def measure(task, data, *overrides):
    """Train a model, and return its validation metric, its seconds, its samples and its busiest space's load."""
    kept = options.out / f"{hashlib.sha256(repr((Path(data).name, overrides)).encode()).hexdigest()[:12]}.json"
    if not kept.exists():
        dataset = resolve(str(data), load_settings(task=task))
        settings = load_settings(None, overrides, task=task, dataset=dataset)
        problem = problem_for(settings, dataset)
        (model := problem.new_model(group)).initialise()
        loader = problem.loader(["train"], settings.train.batch_size)
        (loop := Unsaved(problem, Learner(model, settings.train, EngineSettings()), loader, Progress(), None)).train()
        found = {"seconds": loop.progress.seconds, "samples": loop.progress.samples, "settings": overrides}
        found["metric"] = problem.evaluate(model, "valid", QUERIES)[problem.metric]
        kept.write_text(json.dumps(found | {"load": loop.dashboard.summary()["max_to_mean_per_space"]}))
    return json.loads(kept.read_text())


def safe():
    """Compare N spaces with one, given nothing but `model.spaces` and `model.k`."""
    for name, (task, path, kind, width, score) in SINGLE.items():
        data = options.data / path
        row, loads = {"Data": name}, []
        row["One space"] = f"{measure(task, data, f'model.spaces={kind}{width}:{score}')['metric']:.4f}"
        for k in 1, 2:
            for count in COUNTS:
                found = measure(task, data, f"model.spaces={kind}{width // k}:{score}*{count}", f"model.k={k}")
                row[f"N={count}, K={k}"] = f"{found['metric']:.4f}"
                loads.append(found["load"])
        yield row | {"Busiest space over the mean": f"{max(loads):.1f}"}


def decagon():
    """Split Decagon by triple, so that a held-out pair of drugs has other side effects in train."""
    if not (folder := options.out / "decagon").exists():
        triples = corpora.shuffled(corpora.lines(options.data / "decagon", "all.txt"))
        corpora.write(folder / "valid.txt", triples[: QUERIES // 2])
        corpora.write(folder / "train.txt", triples[QUERIES // 2 :])
    return folder


def gains():
    """Compare N spaces of 64 dimensions, of which one is active, with one space of 64 and one of 256."""
    figure = Figure(figsize=(8, 3), layout="constrained")
    graphs = [("Decagon", decagon(), range(3)), ("FB15k", options.data / "fb15k", [0])]
    for axes, (name, data, seeds) in zip(figure.subplots(1, 2), graphs, strict=True):
        models = {count: f"E64:complex*{count}" for count in (1, *COUNTS)} | {"wide": "E256:complex"}
        metrics = {}
        for label, spaces in models.items():
            common = f"model.spaces={spaces}", "model.k=1", *SHORT[data.name]
            runs = [measure("kg", data, *common, f"seed={seed}") for seed in (seeds if label in (1, 4, 16) else [0])]
            metrics[label] = mean(found := [run["metric"] for run in runs])
            yield {
                "Data": name,
                "Spaces": f"`{spaces}`",
                "MRR": f"{metrics[label]:.4f}" + (f" ± {stdev(found):.4f}" if len(found) > 1 else ""),
                "Over one space": f"{metrics[label] / metrics[1] - 1:+.0%}",
                "Training, s": f"{mean(run['seconds'] for run in runs):.0f}",
            }
        axes.axhline(metrics.pop("wide"), color="grey", linestyle="--", label="One space of 256")
        axes.plot(list(map(str, metrics)), list(metrics.values()), "o-", label="N spaces of 64")
        axes.set(title=name, xlabel="N", ylabel="Validation MRR")
        axes.legend()
    figure.savefig(options.out / "switching.png", dpi=100)


def cost():
    """Time a training sample at one batch size, in turns."""
    common = "model.k=2", "train.batch_size=16384", "train.epochs=1"
    for name, (task, path, kind, width, score) in list(SINGLE.items())[:2]:
        times = {count: [] for count in COUNTS}
        for seed in range(3):
            for count, some in times.items():
                spaces = f"model.spaces={kind}{width // 2}:{score}*{count}"
                found = measure(task, options.data / path, spaces, *common, f"seed={seed}")
                some.append(1e6 * found["seconds"] / found["samples"])
        row = {f"N={count}": f"{min(some):.1f}" for count, some in times.items()}
        yield {"µs per sample": name} | row | {"64 over 4": f"{min(times[64]) / min(times[4]):.2f}"}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (safe, gains, cost)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    print(hardware())
    with joined() as group:
        for part in options.parts:
            print_table(list(parts[part]()))
