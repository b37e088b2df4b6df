"""The StarSpace tasks beside their peers: python benchmarks/starspace.py PART DATA [--original PROGRAM]

DATA holds the folders cooking, ag-news-7600, fb15k, ml-100k and wikitext-2.
"""

import argparse
import json
import re
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean, median

import corpora
import fasttext
import numpy as np
from common import BIN, hardware, measured, print_table, train
from corpora import lines, shuffled, tokenised, write
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

OURS = BIN / "swsp", "starspace"
FB15K = "-dim 50 -similarity dot -adagrad 0 -lr 0.1 -margin 0.05"  # as in the original's example


def switched(dim, score):
    """Return the settings for four spaces, two of them active, with as many active dimensions as the single space."""
    return f"model.spaces=E{dim // 2}:{score}*4", "model.k=2", "model.grown=false"


def classification(data, scratch, _):
    """Compare classification with fastText. Times are medians of 3.

    fastText gets tokenised text, and the settings that are best on the validation lines.
    """
    cooking, news = lines(data / "cooking", "train.txt"), shuffled(lines(data / "ag-news-7600", "all.txt"))
    corpus = {
        "cooking": (cooking[:-2000], cooking[-2000:], lines(data / "cooking", "valid.txt")),
        "ag-news-7600": (news[:5000], news[5000:6000], news[6000:]),
    }
    rows = []
    for name, (fit, valid, test) in corpus.items():
        parts = {"fit": fit, "valid": valid, "train": fit + valid, "test": test}
        files = {part: str(write(scratch / f"{name}.{part}", tokenised(some))) for part, some in parts.items()}
        for part in "train", "test":
            write(scratch / name / f"{part}.txt", parts[part])

        def peer(part, options, files=files):
            return fasttext.train_supervised(files[part], thread=2, verbose=0, bucket=200_000, **options)

        grid = [{"lr": lr, "epoch": 25, "wordNgrams": n} for lr in (0.5, 1.0) for n in (1, 2)]
        best = max(grid, key=lambda options, files=files: peer("fit", options).test(files["valid"])[1])
        systems = {
            "Ours": (),
            "Ours, 2 of 4 spaces": switched(100, "dot"),
            "Ours, 2 of `P50,D50,E50*2`": ("model.spaces=P50,D50,E50*2",),
        }
        found = defaultdict(list)
        for turn in range(3):
            started, model = time.perf_counter(), peer("train", best)
            seconds = time.perf_counter() - started
            found[f"fastText, {' '.join(f'{k} {v}' for k, v in best.items())}"].append(
                (model.test(files["test"])[1], seconds, seconds)
            )
            for index, (system, options) in enumerate(systems.items()):
                common = "--task", "text", "--data", scratch / name, f"seed={turn}"  # a new seed prepares anew
                metrics, done = train(1, scratch / f"{name}-{index}-{turn}", *common, *options)
                found[system].append((metrics["test"]["p@1"], metrics["train"]["seconds"], done.seconds))
        for system, turns in found.items():
            right, training, whole = zip(*turns, strict=True)
            times = {"Training, s": f"{median(training):.1f}", "Whole command, s": f"{median(whole):.1f}"}
            rows.append({"Data": name, "System": system, "P@1": f"{mean(right):.3f}", **times})
    print_table(rows)


def flags(data, scratch, original):
    """Run the same commands through both programs. Figures are means of 3 turns."""
    cooking = [tokenised(lines(data / "cooking", f"{part}.txt")) for part in ("train", "valid")]
    news, users = tokenised(shuffled(lines(data / "ag-news-7600", "all.txt"))), corpora.users(data / "ml-100k")
    paragraphs = [[p for a in corpora.articles(data / "wikitext-2", s) for p in a if p[1:]] for s in ("valid", "test")]
    corpus = {
        "cooking": cooking,
        "ag-news-7600": (news[:6000], news[6000:]),
        "ml-100k": (users[:743], users[743:] * 10),
        "wikitext-2": (["\t".join(p) for p in paragraphs[0]], ["\t".join(p[:2]) for p in paragraphs[1][:1000]]),
    }
    base = write(scratch / "base", [p[1] for p in paragraphs[1][1000:]])  # no target has a copy here
    cases = [
        ("cooking", ""),
        ("cooking", "-similarity dot -loss softmax"),
        ("cooking", "-adagrad 0 -ngrams 2 -bucket 100000"),
        ("ag-news-7600", ""),
        ("ml-100k", "-trainMode 1 -epoch 20"),
        ("wikitext-2", "-fileFormat labelDoc -trainMode 3"),
    ]
    rows = []
    for name, given in cases:
        fit, test = (write(scratch / part, some) for part, some in zip(("fit", "test"), corpus[name], strict=True))
        row = {"Data": name, "Flags": given and f"`{given}`"}
        for system, program in {"Original": (original,), "Ours": OURS}.items():
            turns = []
            for seed in range(3):
                common = "-model", scratch / "m", "-thread", 2, *given.split(), *("-seed", seed) * (program == OURS)
                seconds = measured("timeout", 120, *program, "train", "-trainFile", fit, *common).seconds
                said = measured(*program, "test", "-testFile", test, *common, *("-basedoc", base) * ("Doc" in given))
                turns.append([*map(float, re.search(r"hit@1: (\S+) hit@10: (\S+)", said.output).groups()), seconds])
            row[f"{system}: hit@1, hit@10, s"] = "{:.3f}, {:.3f}, {:.1f}".format(*np.mean(turns, axis=0))
        rows.append(row)
    print_table(rows)


def ranks_of(model, test, known):
    """Compute the raw and filtered ranks of the test triples from a `.tsv` model."""
    table = {token: np.array(numbers, np.float32) for token, *numbers in map(str.split, lines("", model))}
    place = {token: i for i, token in enumerate(token for token in table if token.startswith("__label__"))}
    labels, found = np.array([table[token] for token in place]), []
    test = [row for row in map(str.split, test) if all(token in table for token in row)]
    for start in range(0, len(test), 1000):
        some = test[start : start + 1000]
        for (head, relation, answer), scores in zip(
            some, np.array([table[h] + table[r] for h, r, _ in some]) @ labels.T, strict=True
        ):
            ahead = scores > scores[place[answer]]
            hidden = ahead[[place[other] for other in known[head, relation] if other in place]]
            found.append((1 + np.count_nonzero(ahead), 1 + np.count_nonzero(ahead) - np.count_nonzero(hidden)))
    raw, filtered = np.array(found).T
    return {
        "Filtered hit@10": f"{(filtered <= 10).mean():.1%}",
        "Mean rank": f"{filtered.mean():.0f}",
        "Raw hit@10": f"{(raw <= 10).mean():.1%}",
        "Raw mean rank": f"{raw.mean():.0f}",
    }


def graph(data, scratch, original):
    """Compare both programs on a graph. The original keeps its 10 threads, which beat 2 or 3 even on 2 cores."""
    facts, known = {s: corpora.facts(data / "fb15k", s) for s in ("train", "valid", "test")}, defaultdict(set)
    for head, relation, answer in (row.split() for rows in facts.values() for row in rows):
        known[head, relation].add(answer)
    common = "train", "-trainFile", write(scratch / "fit", facts["train"]), "-model", scratch / "m", *FB15K.split()

    rows = []
    for system, program, lengths in ("Original", (original,), (2,)), ("Ours", OURS, (2, 69)):
        command = "timeout", 900, *program, *common, "-maxNegSamples", 50, "-epoch"
        first = measured(*command, 1).seconds  # a rate is that of the later epochs, which leaves out reading the file
        for epochs in lengths:
            took = measured(*command, epochs).seconds
            rate = f"{len(facts['train']) * (epochs - 1) / (took - first):,.0f}"
            ranks = ranks_of(scratch / "m.tsv", facts["test"], known)
            rows.append(
                {"System": system, "Epochs": epochs, "Whole command, s": f"{took:.0f}", "Samples/s": rate, **ranks}
            )
    print_table(rows)


def negatives(data, scratch, _, budget=15):
    """Vary the negatives in the recipe for graphs, and give each variant the same training time."""
    measured(BIN / "swsp", "prepare", data / "fb15k", "--out", scratch / "data")
    rows, common = [], ("--data", scratch / "data", "--config", "starspace/graph", "train.valid_every=1000")
    splits = json.loads((scratch / "data/dataset.json").read_text())["splits"]
    cases = {count: (f"train.negatives={count}",) for count in (1, 5, 10, 25, 50, 100, 250, 500, 1000)}
    for index, (name, options) in enumerate((cases | {"50, in 2 of 4 spaces": switched(50, "additive")}).items()):
        rate = train(1, scratch / f"probe{index}", *common, *options, "train.epochs=1")[0]["train"]["samples_per_s"]
        epochs = max(round(budget * rate / (2 * splits["train"])), 1)
        metrics = train(1, scratch / f"run{index}", *common, *options, f"train.epochs={epochs}")[0]
        took, hits = f"{metrics['train']['seconds']:.0f}", f"{metrics['test']['hits@10']:.1%}"
        rows.append({"Negatives": name, "Epochs": epochs, "Seconds": took, "Filtered hit@10": hits})
    print_table(rows, turned=True)


def searched(run, queries, documents, *options):
    """Return the scores [queries, documents] that `swsp predict` gives."""
    files = "--queries", write(run / "queries", queries), "--documents", write(run / "documents", documents)
    output = measured(BIN / "swsp", "predict", run, *files, "--json", "-k", len(documents), *options).output
    scores = np.full((len(queries), len(documents)), -np.inf)
    for row, line in zip(scores, (line for line in output.split("\n") if line.startswith("{")), strict=True):
        for result in json.loads(line)["results"]:
            row[result["line"] - 1] = result["score"]
    return scores


def search(data, scratch, _):
    """Compare methods of search. All learn from WikiText's validation articles, and are asked about its test ones."""
    fit, test = (corpora.articles(data / "wikitext-2", split) for split in ("valid", "test"))
    fit, test = ([[s for paragraph in article for s in paragraph] for article in some] for some in (fit, test))
    pieces = [article[start : start + 8] for article in fit for start in range(0, len(article) - 1, 8)]
    write(scratch / "fit/train.txt", ["\t".join(piece) for piece in pieces])
    test = [shuffled(article) for article in test if len(article) >= 20]
    asked = [(number, sentence) for number, article in enumerate(test) for sentence in article[:10]]
    pairs = [article[i : i + 2] for article in test for i in range(0, 20, 2)]
    others = np.equal.outer(*[np.arange(len(pairs)) // 10] * 2) & ~np.eye(len(pairs), dtype=bool)
    tasks = {  # the recipe, queries, candidates, answers, and the candidates that are hidden
        "Article search": (
            "content",
            [s for _, s in asked],
            [" ".join(a[10:]) for a in test],
            [n for n, _ in asked],
            0,
        ),
        "Sentence matching": ("sentences", *zip(*pairs, strict=True), range(len(pairs)), others),
    }
    words = fasttext.train_unsupervised(str(scratch / "fit/train.txt"), epoch=20, thread=2, verbose=0, bucket=200_000)
    rows = []
    for task, (recipe, queries, documents, answers, hidden) in tasks.items():
        tfidf = TfidfVectorizer(sublinear_tf=True).fit([*map(" ".join, pieces), *documents])
        left, right = (normalize([words.get_sentence_vector(text) for text in some]) for some in (queries, documents))
        systems = {
            "TF-IDF": (tfidf.transform(queries) @ tfidf.transform(documents).T).toarray(),
            "fastText": left @ right.T,
        }
        train(
            1,
            run := scratch / recipe,
            "--config",
            f"starspace/{recipe}",
            "--data",
            scratch / "fit",
            "train.evidence=true",
        )
        systems["Our embeddings alone"] = searched(run, queries, documents, "train.evidence=false")
        systems["Ours"] = searched(run, queries, documents)
        for system, scores in systems.items():
            own, rivals = scores[range(len(scores)), answers][:, None], np.where(hidden, np.nan, scores)
            ranks = 0.5 + (rivals > own).sum(1) + (rivals == own).sum(1) / 2
            hits = {f"Hits@{k}": f"{(ranks <= k).mean():.3f}" for k in (1, 10, 20)}
            size = f"{task}: {len(queries)} queries, {len(documents)} candidates"
            rows.append({"Task": size, "System": system, **hits, "Mean rank": f"{ranks.mean():.1f}"})
    print_table(rows)


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (classification, flags, graph, negatives, search)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("data", type=Path)
    parser.add_argument("--original", default="starspace", help="the C++ program, for `flags` and `graph`")
    arguments = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        PARTS[arguments.part](arguments.data, Path(folder), arguments.original)
