"""Recommending items that train lacks, beside TF-IDF profiles and LightFM, on one split and with our metrics.

python benchmarks/new_items.py FOLDER_OF_CITEULIKE PYTHON_WITH_LIGHTFM [OPTIONS OF swsp train]

Each held-out split's items are ranked among themselves. A peer's settings are chosen on validation.
"""

import csv
import gzip
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from common import hardware, print_table, train
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from dist_swsp.data.dataset import SPLITS
from dist_swsp.tasks.datasets import open_dataset
from dist_swsp.tasks.rec.evaluation import METRICS, metric_sums
from dist_swsp.tasks.rec.users import history_of

EPOCHS = 5, 10, 20


def matrix(dataset, split):
    history = history_of(dataset, [split])
    shape = len(history.starts) - 1, history.n_items
    return sparse.csr_matrix((np.ones(len(history.items), np.float32), history.items, history.starts), shape)


def measure(scores, wanted):
    """Return the metrics of scores [users, items] among the items that some user wants. Ties get their mean rank."""
    among = np.unique(wanted.indices)
    shown, wanted = -scores[:, among], wanted[:, among]
    rows = zip(shown, np.sort(shown), np.split(wanted.indices, wanted.indptr[1:-1]), strict=True)
    ranks = [
        (sum(order.searchsorted(row[some], side) for side in ("left", "right")) + 1) / 2 for row, order, some in rows
    ]
    sizes = np.diff(wanted.indptr).astype(np.int64)
    sums = metric_sums(torch.from_numpy(np.concatenate(ranks)), torch.from_numpy(sizes))
    return dict(zip(METRICS, (sums / np.count_nonzero(sizes)).tolist(), strict=True))


def profiles(seen, new, texts):
    """Yield the cosines between the new items and each user's sum of TF-IDF vectors, for several ways to cut words."""
    for name, pattern in ("whole tags", r"\S\S+"), ("words", r"[^\W_]+"):
        for least in 1, 2, 5:
            options = {"token_pattern": pattern, "min_df": least, "stop_words": "english", "dtype": np.float32}
            vectors = TfidfVectorizer(sublinear_tf=True, **options).fit_transform(texts)
            yield f"{name}, min_df={least}", (seen @ vectors @ vectors[new].T).toarray()


def lightfm(seen, new, features, python, folder):
    """Yield LightFM's scores, with and without a feature that only one item has."""
    warm = np.setdiff1d(np.arange(seen.shape[1]), new)
    own = sparse.identity(seen.shape[1], np.float32, "csr")[:, warm]
    for name, rows in ("features", features), ("features and ids", sparse.hstack([features, own], "csr")):
        for file, content in {"seen": seen[:, warm], "features": rows[warm], "new": rows[new]}.items():
            sparse.save_npz(folder / file, sparse.csr_matrix(content))
        subprocess.run(
            [python, Path(__file__).with_name("lightfm_job.py"), folder, "128", *map(str, EPOCHS)], check=True
        )
        yield from ((f"{name}, {epochs} epochs", np.load(folder / f"{epochs}.npy")) for epochs in EPOCHS)


def row(model, settings, valid, test):
    figures = {name: f"{test[name]:.4f}" for name in ("r@10", "ndcg@10", "map")}
    return {"model": model, "chosen": settings, "valid r@10": f"{valid['r@10']:.4f}", **figures}


def main(source, python, *options):
    interactions, items = (next(Path(source).glob(f"{name}.tsv*")) for name in ("interactions", "items"))
    with tempfile.TemporaryDirectory() as scratch:
        run, asked = Path(scratch, "run"), ("--task", "rec", "--data", interactions, "--features", items)
        found = train(1, run, *asked, "data.split=items", "train.refit=false", *options)[0]["by_novelty"]
        rows = [row("dist-swsp", " ".join(options), *(found[s]["new items among themselves"] for s in SPLITS[1:]))]
        dataset = open_dataset(run / "data")
        seen, *held_out = (matrix(dataset, split) for split in SPLITS)
        new = np.arange(dataset.facts.in_train["items"], dataset.facts.items)
        with (gzip.open if items.suffix == ".gz" else open)(items, "rt") as file:
            texts = {name: " ".join(cells) for name, *cells in csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE)}
        peers = {
            "TF-IDF profiles": profiles(
                seen, new, [texts[name] for name in dataset.column("items", "name").to_pylist()]
            ),
            "LightFM": lightfm(seen, new, dataset.features("items"), python, Path(scratch)),
        }
        for model, trials in peers.items():
            tried = [(name, *(measure(scores, wanted[:, new]) for wanted in held_out)) for name, scores in trials]
            rows.append(row(model, *max(tried, key=lambda trial: trial[1]["r@10"])))
    print(hardware())
    print_table(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
