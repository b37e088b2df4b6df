"""This trainer and its peers, in turns on the same data and cores.

python benchmarks/speed.py --biggraph ENV/bin/python FOLDER_OF_SPLITS [...]

A folder holds train.txt, valid.txt and test.txt. The word `generated` stands for a graph of 2 million entities.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from statistics import median

import commands
import torch
from biggraph import BigGraph
from common import BIN, TUNED_ALLOCATOR, hardware, measured, mib, print_table, train
from generated import write_graph

from dist_swsp.runs.run import Run
from dist_swsp.tasks.datasets import open_dataset
from dist_swsp.training.plan import product_flops

HERE = Path(__file__).parent
FIVE = ["model.spaces=P100*2,D100*2,E100", "model.k=2", "train.negatives=256", "train.focus=4", "adapt=false"]
PEER_SETTINGS = [  # one in each turn
    {"lr": 0.1},
    {"lr": 0.3, "num_batch_negs": 256, "num_uniform_negs": 0},
    {"lr": 0.1, "num_batch_negs": 250, "num_uniform_negs": 6, "batch_size": 1000},
]
ONE_VALIDATION = "train.valid_every=1000"
LARGE = 10**6  # entities, from which there are fewer turns and epochs


def product_limit():
    """Return the most float32 operations per second that torch reaches, in MKL or in a convolution of oneDNN."""
    x, w, rates = torch.randn(4096, 512), torch.randn(512, 512), []
    images = x.view(16, -1, 1, 512).permute(0, 3, 1, 2)
    for product in [lambda: x @ w, lambda: torch.conv2d(images, w[:, :, None, None])] * 30:
        started = time.perf_counter()
        product()
        rates.append(2 * x.numel() * len(w) / (time.perf_counter() - started))
    return max(rates)


class Contest:
    """Compares the trainers on one dataset. Each method gives a column of the table."""

    def __init__(self, raw, scratch, biggraph, limit):
        self.raw, self.scratch, self.limit = raw, scratch, limit
        measured(BIN / "swsp", "prepare", raw, "--out", scratch / "data")
        self.dataset = open_dataset(scratch / "data")
        self.epochs, self.turns = (1, 2) if self.dataset.entities > LARGE else (10, len(PEER_SETTINGS))
        self.peer = biggraph and BigGraph(biggraph, raw, scratch / "biggraph")
        self.ours, self.theirs = {"ComplEx": [], "Five spaces": []}, []

    def train(self, name, *options, data=None, **environment):
        shutil.rmtree(out := self.scratch / name, ignore_errors=True)
        return train(1, out, "--data", data or self.dataset.path, ONE_VALIDATION, *options, **environment)

    def take_turns(self):
        options = [
            ["--config", "complex", f"train.epochs={self.epochs}"],
            [*FIVE, "train.batch_size=4096", "train.max_steps=300"],
        ]
        for settings in PEER_SETTINGS[: self.turns]:
            if self.peer:
                self.theirs.append(self.peer.train(self.epochs, self.dataset, **settings))
            for (name, runs), some in zip(self.ours.items(), options, strict=True):
                runs.append(self.train(name.split()[0], *some))

    def training(self):
        rows, fastest = {}, max((run.rate for run in self.theirs), default=None)
        if self.peer:
            best = max(self.theirs, key=lambda run: run.valid)
            rows["PyTorch-BigGraph, samples/s"] = f"{fastest:,.0f}"
            rows["Its peak MiB"], rows["Its test MRR"] = mib(best.peak), f"{best.test:.3f}"
        for name, runs in self.ours.items():
            reports = [metrics["train"] for metrics, _ in runs]
            rate = median(report["samples_per_s"] for report in reports)
            share = rate * product_flops(Run(self.scratch / name.split()[0]).problem()) / self.limit
            waiting = median(report["data_seconds"] / report["seconds"] for report in reports)
            rows[f"**{name}**, samples/s"] = f"{rate:,.0f}" + (f" (**{rate / fastest:.2f}x**)" if fastest else "")
            rows[f"{name}: share of the limit, wait for data, peak MiB"] = (
                f"{share:.0%}, {waiting:.1%}, {mib(runs[0][1].peak)}"
            )
        return rows | {"ComplEx, test MRR": f"{self.ours['ComplEx'][0][0]['test']['mrr']:.3f}"}

    def time_to_quality(self):
        """Time our shortest run that reaches the peer's best validation MRR, from raw files to the final ranking."""
        best = max(self.theirs, key=lambda run: run.valid)
        for epochs in count(1):
            cache = tempfile.mkdtemp(dir=self.scratch)
            metrics, done = self.train(
                "quick", "--config", "complex", f"train.epochs={epochs}", data=self.raw, SWSP_CACHE=cache
            )
            if metrics["valid"]["mrr"] >= best.valid or epochs > self.epochs:
                break
        ours = f"{done.seconds:.1f} (**{done.seconds / best.seconds:.2f}** of it)"
        return {
            "Raw files to its MRR: PyTorch-BigGraph, s": f"{best.seconds:.1f}",
            "Ours, s": ours if metrics["valid"]["mrr"] >= best.valid else "not reached",
            "Our epochs, and both validation MRRs": f"{epochs}; {metrics['valid']['mrr']:.3f}, {best.valid:.3f}",
        }

    def ranking(self):
        rows, peer = {}, None
        if find_spec("pykeen"):
            done = measured(sys.executable, HERE / "pykeen_job.py", self.dataset.path, **TUNED_ALLOCATOR)
            peer = json.loads(done.output.splitlines()[-1])
            rows["PyKEEN RotatE, samples/s"] = f"{peer['training']:,.0f}"
            rows["Ranking: PyKEEN ComplEx, queries/s"] = f"{peer['ranking']:,.1f}"
        for name in self.ours:
            rate = median(
                (metrics["valid"]["queries"] + metrics["test"]["queries"]) / metrics["train"]["final_ranking_seconds"]
                for metrics, _ in self.ours[name]
            )
            share, ratio = (
                rate * 400 * self.dataset.entities / self.limit,
                peer and f"**{rate / peer['ranking']:.0f}x**, ",
            )
            rows[f"{name}, queries/s"] = f"{rate:,.0f} ({ratio or ''}{share:.0%} of the limit)"
        return rows

    def ranks(self):
        """Time the training and the ranking of one and of two one-core ranks."""
        spaces = "adapt=false", "model.spaces=P100*4", "model.k=2", "train.batch_size=16384", "train.max_steps=60"
        reports, rows = {1: [], 2: []}, {}
        for ranks in [1, 2] * (self.turns if self.epochs > 1 else 1):
            shutil.rmtree(out := self.scratch / "ranks", ignore_errors=True)
            options = "--data", self.dataset.path, ONE_VALIDATION, *spaces
            reports[ranks].append(train(ranks, out, *options, OMP_NUM_THREADS="1")[0]["train"])
        for label, key in ("training", "seconds"), ("ranking", "final_ranking_seconds"):
            one, two = (median(report[key] for report in some) for some in reports.values())
            rows[f"One and two one-core ranks: {label}, s"] = f"{one:.1f}, {two:.1f} (**{one / two:.2f}x**)"
        return rows


def main(folders, biggraph):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the peers run on the CPU
    limit, results, times = product_limit(), [], []
    print(f"{hardware()}. Matrix products reach {limit / 1e9:.0f} GFLOP/s.", flush=True)
    for raw in folders:
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            raw = write_graph(scratch / "generated", 2_000_000, 4_000_000) if raw == Path("generated") else raw
            contest = Contest(raw, scratch, biggraph, limit)
            contest.take_turns()
            column = contest.training() | (contest.time_to_quality() if biggraph else {}) | contest.ranking()
            results.append({"": raw.name} | column | contest.ranks())
            times.append({"Seconds": raw.name, **commands.times(raw, scratch / "Five")})
            print(results[-1], times[-1], file=sys.stderr, flush=True)
    print_table(results, turned=True)
    print_table(times, turned=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--biggraph", type=Path, help="the Python of an environment that has torchbiggraph")
    main(**vars(parser.parse_args()))
