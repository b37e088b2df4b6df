"""Whether switching pays: python benchmarks/switching.py PART --out FOLDER --wn18rr DATA --fb15k-237 DATA

Finished runs leave their metrics in the folder, so repeating a command continues it. Empty it if a recipe changes.
"""

import argparse
import hashlib
import json
import logging
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
from common import hardware, print_table, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dist_swsp
from dist_swsp.tasks.graph import synthetic

KINDS = {"wn18rr": "P", "fb15k-237": "E"}  # of the spaces in each graph's recipe
SEEDS = range(3)
SHAPES = {"tree": "P", "ring": "D", "grid": "E"}  # the geometry that should suit each


def metrics(graph, spaces, k, seed=0, **model):
    settings = {"model": {"spaces": spaces.replace("X", KINDS[graph]), "k": k, **model}, "seed": seed}
    name = f"{graph}-{hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]}"
    if not (kept := options.out / f"{name}.json").exists():
        settings["train.valid_every"] = 1000
        run = dist_swsp.train(
            vars(options)[graph], options.out / name, config=f"switch/{graph}", settings=settings, resume=True
        )
        kept.write_text(json.dumps(run.metrics))
        shutil.rmtree(run.path)
    return json.loads(kept.read_text())


def valid(*model, **more):
    return {graph: f"{metrics(graph, *model, **more)['valid']['mrr']:.3f}" for graph in KINDS}


def equal():
    for name, model in {"One space": ("X200", 1), "One of four": ("X200*4", 1)}.items():
        row = {"200 active dimensions": name}
        for graph in KINDS:
            runs = [metrics(graph, *model, seed) for seed in SEEDS]
            for split in "valid", "test":
                found = [run[split]["mrr"] for run in runs]
                row[f"{graph} {split}"] = f"{np.mean(found):.4f} ± {np.std(found, ddof=1):.4f}"
        yield row


def growth():
    for count in 2, 4, 8, 16:
        yield {"N, with K = 2": count, **valid(f"X100*{count}", 2, trunk=True, gate_weights=True)}


def ablation():
    base = {"trunk": True, "gate_weights": True}
    yield {"Model": "Two of four spaces of 100", **valid("X100*4", 2, **base)}
    yield {"Model": "No trunk", **valid("X100*4", 2, **base | {"trunk": False})}
    yield {"Model": "Combined by log-sum-exp", **valid("X100*4", 2, **base, combine="logsumexp")}
    yield {"Model": "The gate reads the query too", **valid("X100*4", 2, **base, gate_input="query")}
    for spaces in "E100*4", "P100*2,D100,E100":  # ComplEx has no curved form
        yield {"Model": f"`{spaces}`", "wn18rr": f"{metrics('wn18rr', spaces, 2, **base)['valid']['mrr']:.3f}"}
    yield {"Model": "One space of 200: as many active dimensions", **valid("X200", 1)}
    yield {"Model": "One space of 500: as many parameters", **valid("X500", 1)}


def load():
    spaces = "model.spaces=P100*4,D100*2,E100*2", "train.max_steps=400", "train.valid_every=1000"
    for graph in KINDS:
        shutil.rmtree(out := options.out / f"load-{graph}", ignore_errors=True)
        train(4, out, "--data", vars(options)[graph], *spaces)
        points = EventAccumulator(str(out / "tensorboard")).Reload().Scalars("balance/max_to_mean_per_rank")
        first, *rest = (point.value for point in points)
        yield {
            "Busiest rank over the mean": graph,
            "Steps 1 to 50": f"{first:.3f}",
            "Worst 50 since": f"{max(rest):.3f}",
        }
        shutil.rmtree(out)


def geometry():
    queries = [(head, relation, None) for head, relation, _ in synthetic.edges()]
    for dim, balance in (100, 0.3), (4, 0.3), (4, 0.01):
        weights, scores = Counter(), []
        for seed in SEEDS:
            settings = {"model.spaces": f"P{dim},D{dim},E{dim}", "model.k": 1, "train.balance": balance, "seed": seed}
            model = dist_swsp.train(out=options.out / f"shapes-{dim}-{balance}-{seed}", settings=settings, resume=True)
            scores.append(model.metrics["valid"]["mrr"])
            for answer in model.predict_many(queries[::7], k=1, explain=True):
                weights[answer["relation"].partition("/")[0], answer["results"][0]["spaces"][0]["kind"][0]] += 1
        shares = {
            f"{shape} in {kind}": f"{weights[shape, kind] / sum(weights[shape, other] for other in 'PDE'):.0%}"
            for shape, kind in SHAPES.items()
        }
        yield {"Dimensions": dim, "Balance": balance, **shares, "Validation MRR": f"{np.mean(scores):.3f}"}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (equal, growth, ablation, load, geometry)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--out", type=Path, required=True)
    for name in KINDS:
        parser.add_argument(f"--{name}", dest=name, metavar="DATA")
    options = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)
    options.out.mkdir(parents=True, exist_ok=True)
    print(hardware())
    for part in options.parts:
        print_table(list(parts[part]()))
