"""Measures the defaults with their evidence, and a linear SVM: python benchmarks/evidence.py DATA [NAME]...

DATA is a folder with the datasets that CASES names.
"""

import csv
import io
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import hardware, print_table, train
from corpora import lines, shuffled, write
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

RANDOM = "--task", "rec", "data.split=random"
CASES = {  # the data, the metric and any options
    "wn18rr": ("wn18rr", "mrr"),
    "fb15k-237": ("fb15k-237", "mrr"),
    "fb15k": ("fb15k", "mrr"),
    "umls": ("umls", "mrr"),
    "kinships": ("kinships", "mrr"),
    "nations": ("nations", "mrr"),
    "ml-100k": ("ml-100k/u.data.gz", "map", *RANDOM),
    "ml-1m": ("ml-1m/interactions.tsv.gz", "map", *RANDOM),
    "citeulike-a": ("citeulike-a/interactions.tsv.gz", "r@10", *RANDOM),
    "gowalla": ("gowalla", "r@20", "--task", "rec"),
    "amazon-beauty": ("amazon-beauty/interactions.tsv.gz", "r@10", "--task", "rec", "data.split=last"),
}


def texts_of(data, name):
    """Return the training lines and the test lines of a corpus, with labels as fastText marks them."""
    if name == "banking77":
        tables = (
            csv.DictReader(io.StringIO("\n".join(lines(data / name, f"{part}.csv")))) for part in ("train", "test")
        )
        return [[f"__label__{row['category']} {' '.join(row['text'].split())}" for row in rows] for rows in tables]
    if name == "ag-news-7600":
        return (news := shuffled(lines(data / name, "all.txt")))[:6000], news[6000:]
    return lines(data / name, "train.txt"), lines(data / name, "valid.txt" if name == "cooking" else "test.txt")


def svm(fit, test):
    """Return the P@1 and the seconds of LinearSVC on TF-IDF of words, bigrams and runs of letters."""
    started = time.perf_counter()
    labels, wanted = ([{w for w in line.split() if w.startswith("__label__")} for line in some] for some in (fit, test))
    fit, test = (
        [" ".join(w for w in line.split() if not w.startswith("__label__")) for line in some] for some in (fit, test)
    )
    words = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    model, names = (
        make_pipeline(make_union(words, letters), OneVsRestClassifier(LinearSVC(C=0.5))),
        MultiLabelBinarizer(),
    )
    best = model.fit(fit, names.fit_transform(labels)).decision_function(test).argmax(1)
    right = np.mean([label in own for label, own in zip(names.classes_[best], wanted, strict=True)])
    return {"SVM": f"{right:.4f}", "SVM, s": f"{time.perf_counter() - started:.1f}"}


def ours(scratch, name, data, metric, *options):
    """Train with and without the evidence, each time from the raw files. The embeddings are the same in both."""
    (metrics, done), (_, alone) = (
        train(
            1,
            scratch / f"{name}-{on}",
            "--data",
            data,
            f"train.evidence={on}",
            *options,
            SWSP_CACHE=str(scratch / f"cache-{on}"),
        )
        for on in ("true", "false")
    )
    figures = {"Popularity": metrics["popularity"], "Embeddings": metrics["embeddings"], "With evidence": metrics}
    row = {"Data": name, "Metric": metric} | {title: f"{some['test'][metric]:.4f}" for title, some in figures.items()}
    row |= {"Without, s": f"{alone.seconds:.1f}", "With, s": f"{done.seconds:.1f}"}
    print(row, file=sys.stderr)
    return row


def main(scratch, data, chosen):
    print(hardware())
    cases = {name: case for name, case in CASES.items() if name in chosen or not chosen}
    rows, texts = [ours(scratch, name, data / path, *rest) for name, (path, *rest) in cases.items()], []
    for name in "cooking", "banking77", "bibtex", "ag-news-7600":
        if name in chosen or not chosen:
            fit, test = texts_of(data, name)
            write(scratch / name / "train.txt", fit)
            write(scratch / name / "test.txt", test)
            texts.append(ours(scratch, name, scratch / name, "p@1", "--task", "text") | svm(fit, test))
    for table in filter(None, [rows, texts]):
        print_table(table)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), Path(sys.argv[1]), sys.argv[2:])
