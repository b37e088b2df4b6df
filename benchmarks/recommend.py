"""Recommendation beside EASE and implicit's ALS, on our split and with our metrics.

python benchmarks/recommend.py FILE_OF_INTERACTIONS [OPTIONS OF swsp train]
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from common import hardware, print_table, train
from implicit.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

from dist_swsp.data.dataset import SPLITS
from dist_swsp.parallel.group import Group
from dist_swsp.ranking.scorer import TorchScorer
from dist_swsp.runs.run import Run
from dist_swsp.tasks.rec.evaluation import METRICS, metric_sums
from dist_swsp.tasks.rec.users import history_of, queries_for


def matrix(history):
    shape = len(history.starts) - 1, history.n_items
    return sparse.csr_matrix((np.ones(len(history.items), np.float32), history.items, history.starts), shape)


def measure(scores, hidden, wanted):
    shown, sizes = np.where(hidden.toarray() > 0, np.inf, -scores).astype(np.float32), np.diff(wanted.indptr)
    ranks = np.concatenate(  # ties get their mean rank
        [
            (sum(order.searchsorted(row[items], side) for side in ("left", "right")) + 1) / 2
            for row, order, items in zip(
                shown, np.sort(shown), np.split(wanted.indices, wanted.indptr[1:-1]), strict=True
            )
        ]
    )
    sizes = sizes.astype(np.int64)
    sums = metric_sums(torch.from_numpy(ranks), torch.from_numpy(sizes))
    return dict(zip(METRICS, (sums / np.count_nonzero(sizes)).tolist(), strict=True))


def ease(seen, weight):
    """Return the scores of EASE (Steck 2019).

    With fewer users than items, the Woodbury identity gives the same scores from a smaller inverse.
    """
    if seen.shape[0] < seen.shape[1]:
        solved = np.linalg.inv((seen @ seen.T).toarray() + weight * np.eye(seen.shape[0])) @ seen
        return seen.toarray() - weight * solved / (1 - np.asarray(seen.multiply(solved).sum(0)))
    inverse = np.linalg.inv((seen.T @ seen).toarray() + weight * np.eye(seen.shape[1]))
    return seen @ (np.eye(len(inverse)) - inverse / inverse.diagonal())


def fit_als(seen, factors, weight, alpha, iterations=15):
    with threadpool_limits(1, "blas"):  # as it asks
        model = AlternatingLeastSquares(factors, weight, alpha, iterations=iterations, random_state=0)
        model.fit(seen, show_progress=False)
    return model


def als(seen, weight, alpha):
    model = fit_als(seen, 100, weight, alpha)
    return model.user_factors @ model.item_factors.T


def row(name, seconds, both, train_only):
    figures = {key: f"{both[key]:.3f}" for key in ("map", "p@10", "r@10", "ndcg@10")}
    return {"Model": name, "Seconds": f"{seconds:.1f}", **figures, "map, hiding only train": f"{train_only['map']:.3f}"}


def peer(name, fits, seen, valid, test):
    """Measure a peer with the settings that are best on validation. The time is that of one fit."""
    best = max(fits, key=lambda fit: measure(fit(seen), seen, valid)["map"])
    started, scores = time.perf_counter(), best(seen)
    return row(name, time.perf_counter() - started, measure(scores, seen + valid, test), measure(scores, seen, test))


def serving(run, model, history):
    """Time how long it takes to find the ids and scores of ten items for every user."""
    users, seen = np.arange(len(history.starts) - 1), matrix(history)
    active = model.k * model.spaces[0].dim

    def ours():
        bags = queries_for(users, history, run.settings)
        return TorchScorer(model).best(bags, 0 * users, history.n_items, 10, history.hidden(users))

    systems = {
        "Our embeddings, ms": ours,
        f"implicit at {active} factors, ms": partial(fit_als(seen, active, 10, 1, 1).recommend, users, seen, N=10),
    }
    times = {name: [] for name in systems}
    for _ in range(7):
        for name, system in systems.items():
            time.sleep(0.3)  # for the other's threads to stop spinning
            started = time.perf_counter()
            system()
            times[name].append(1e3 * (time.perf_counter() - started))
    return {name: f"{median(found):.0f}" for name, found in times.items()}


def main(scratch, data, *options):
    print(hardware())
    metrics, done = train(1, scratch / "run", "--task", "rec", "--data", data, "train.evidence=true", *options)
    run = Run(scratch / "run")
    model = run.problem().new_model(Group())
    model.allocate()
    run.measured().load(model.tables, dict(model.named_parameters()))
    train_only = run.problem().evaluate(model, "test", known=["train"], evidence=run.open_evidence())
    histories = [history_of(run.dataset, [split]) for split in SPLITS]
    splits = list(map(matrix, histories))
    print(run.dataset.summary())
    print_table(
        [
            row("Ours, the whole command", done.seconds, metrics["test"], train_only),
            peer("EASE", [partial(ease, weight=weight) for weight in (30, 100, 300, 1000)], *splits),
            peer("ALS", [partial(als, weight=w, alpha=a) for w in (10, 30, 60) for a in (1, 3, 10, 30)], *splits),
        ]
    )
    print_table([serving(run, model, histories[0])])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), *sys.argv[1:])
