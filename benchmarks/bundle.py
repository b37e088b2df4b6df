"""Measures text bundles beside fastText, and checks thresholds, probabilities and quantising.

    python benchmarks/bundle.py DATA --fasttext PYTHON [--light PYTHON] [--work DIR]

DATA holds cooking/, banking77/, wn18rr/ and ml-100k/. The first Python has fastText, and the second `./light`.
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import corpora
import numpy as np
from common import BIN, hardware, measured, mib, print_table

import dist_swsp
from dist_swsp.evidence.calibration import error, reliability

BATCH, REPEATS = 15_000, 5
PEER_TRAINS = """
import sys, fasttext
fasttext.train_supervised(sys.argv[1], lr=1.0, epoch=25, thread=1, verbose=0).save_model(sys.argv[2])
"""
PEER_ANSWERS = "import sys, fasttext; print(fasttext.load_model(sys.argv[1]).predict(sys.argv[2], k=10))"
RATE = """
import sys, time
texts = open(sys.argv[2]).read().splitlines()
{load}
def seconds():
    started = time.process_time()
    {answer}
    return time.process_time() - started
print(len(texts) / min(seconds() for _ in range(3)))
"""
PEER_RATE = RATE.format(load="import fasttext; m = fasttext.load_model(sys.argv[1])", answer="m.predict(texts, k=1)")
OUR_RATE = RATE.format(
    load="import dist_swsp; m = dist_swsp.load(sys.argv[1])", answer="sum(1 for _ in m.predict_many(texts, k=1))"
)


def swsp(*arguments):
    return subprocess.run([BIN / "swsp", *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


def labelled(data, name, split):
    """Return the texts of a split, and the set of labels of each."""
    if name == "banking77":
        rows = list(csv.DictReader(f"{line}\n" for line in corpora.lines(data / name, f"{split}.csv")))
        return [" ".join(row["text"].split()) for row in rows], [{row["category"]} for row in rows]
    lines = [line.split() for line in corpora.lines(data / name, f"{split}.txt")]
    texts = [" ".join(word for word in line if not word.startswith("__label__")) for line in lines]
    return texts, [{word.removeprefix("__label__") for word in line if word.startswith("__label__")} for line in lines]


def as_lines(texts, labels):
    return [
        " ".join([*(f"__label__{name}" for name in sorted(own)), text]) for text, own in zip(texts, labels, strict=True)
    ]


def exported(folder, *training):
    """Train a run in a folder unless it has one, and export its bundles."""
    if not (folder / "run").exists():
        swsp("train", "--out", folder / "run", *training)
    for name, options in {"bundle": [], "quantised": ["--quantise"], "embeddings": ["train.evidence=false"]}.items():
        if not (folder / name).exists():
            swsp("export", folder / "run", "--format", "bundle", "--out", folder / name, *options)
    return folder


def text_models(data, work, name):
    """Train on the train file alone, so that the threshold and the probabilities owe nothing to the test."""
    train = corpora.write(work / name / "train.txt", as_lines(*labelled(data, name, "train")))
    texts, labels = labelled(data, name, "test" if name == "banking77" else "valid")
    corpora.write(work / name / "later.txt", as_lines(texts, labels))
    corpora.write(work / name / "texts.txt", texts)
    return exported(work / name, "--task", "text", "--data", train), texts, labels


def probabilities(data, work):
    rows = []
    for name in "cooking", "banking77":
        folder, _, truths = text_models(data, work, name)
        for model in "run", "quantised", "embeddings":
            asked = "predict", folder / model, "--queries", folder / "texts.txt", "--json"
            best, accepted = (
                [json.loads(line)["results"] for line in swsp(*asked, *more).splitlines()]
                for more in (["-k", 1], ["--threshold"])
            )
            right = sum(one["name"] in own for some, own in zip(accepted, truths, strict=True) for one in some)
            f1 = 2 * right / (sum(map(len, accepted)) + sum(map(len, truths)))
            top = [
                (some[0]["probability"], some[0]["name"] in own) for some, own in zip(best, truths, strict=True) if some
            ]
            gap = error(reliability(*np.array(top).T))
            rows.append({"Data": name, "Model": model, "Micro-F1": f"{f1:.4f}", "Calibration error": f"{gap:.4f}"})
    print_table(rows)


def speed(data, work, peer, light):
    rows = []
    for name in "cooking", "banking77":
        folder, texts, _ = text_models(data, work, name)
        if not (folder / "fasttext.bin").exists():
            lines = corpora.write(folder / "tokenised.txt", corpora.tokenised(corpora.lines(folder, "train.txt")))
            measured(peer, "-c", PEER_TRAINS, lines, folder / "fasttext.bin")
        many = (texts * (BATCH // len(texts) + 1))[:BATCH]
        batches = corpora.write(folder / "batch.txt", many), corpora.write(folder / "cut.txt", corpora.tokenised(many))
        jobs = {"fastText": ([peer, "-c", PEER_ANSWERS], [peer, "-c", PEER_RATE], "fasttext.bin", [], batches[1])}
        for model in "bundle", "quantised", "embeddings":
            jobs[model] = [light, "-m", "dist_swsp", "predict"], [light, "-c", OUR_RATE], model, ["--text"], batches[0]
        for title, (one, batch, model, option, file) in jobs.items():
            done = [measured(*one, folder / model, *option, texts[0]) for _ in range(REPEATS)]
            rate = float(measured(*batch, folder / model, file, OMP_NUM_THREADS="1").output.split()[-1])
            seconds, peak = (statistics.median(values) for values in list(zip(*done, strict=True))[:2])
            rows.append({"Data": name, "Model": title, "One text, s": f"{seconds:.2f}", "Peak, MiB": mib(peak)})
            rows[-1]["Texts a second"] = f"{rate:,.0f}"
    print_table(rows)


def quantising(data, work):
    rows = []
    for name, metric in {"cooking": "p@1", "banking77": "p@1", "wn18rr": "mrr", "ml-100k": "ndcg@10"}.items():
        if name == "wn18rr":
            folder, later = exported(work / name, "--data", data / name), corpora.lines(data / name, "test.txt")
            queries = [(*line.split("\t")[:2], None) for line in later]
        elif name == "ml-100k":
            train = corpora.write(work / name / "u.data", corpora.lines(data / name, "u1.base"))
            folder, queries = exported(work / name, "--task", "rec", "--data", train, "data.split=random"), None
            later = corpora.lines(data / name, "u1.test")
        else:
            folder, queries, _ = text_models(data, work, name)
            later = corpora.lines(folder, "later.txt")
        file, expected = corpora.write(folder / "later.txt", later), None
        for form in "run", "bundle", "quantised":
            model = dist_swsp.load(folder / form)
            top = [[result["name"] for result in answer["results"]] for answer in model.predict_many(queries)]
            expected = expected or top
            same = statistics.fmean(a == b for a, b in zip(top, expected, strict=True))
            size = sum(path.stat().st_size for path in (folder / form).rglob("*") if path.is_file())
            rows.append({"Data": name, "Model": form, "MB": f"{size / 1e6:.1f}", "Same top 10": f"{same:.2%}"})
            rows[-1]["Metric"] = f"{metric} {model.evaluate(file)[metric]:.4f}"
    print_table(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--fasttext", help="A Python that has fastText. Without it, speed is not measured.")
    parser.add_argument("--light", default=sys.executable, help="A Python that has ./light installed.")
    parser.add_argument("--work", type=Path, help="A folder that keeps the runs for the next time.")
    parser.add_argument("--only", choices=["probabilities", "speed", "quantising"])
    given = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        data, work = given.data, given.work or Path(scratch)
        if given.only in (None, "probabilities"):
            probabilities(data, work)
        if given.only in (None, "speed") and given.fasttext:
            speed(data, work, given.fasttext, given.light)
        if given.only in (None, "quantising"):
            quantising(data, work)


if __name__ == "__main__":
    main()
