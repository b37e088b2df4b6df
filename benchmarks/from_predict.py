"""Measures a graph model from the output of `swsp predict` alone, on a run that never saw the test file.

    python benchmarks/from_predict.py GRAPH [--asked OTHER_GRAPH] [--split valid] [KEY=VALUE]...

With --asked, the model is asked about another graph, whose train file it gets as --facts.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from pathlib import Path

from common import BIN, measured, print_table
from corpora import lines, write

LISTED = 500  # results of each query. An answer that is not among them counts as 0


def triples(folder, split):
    return [tuple(line.split("\t")) for line in lines(folder, f"{split}.txt")]


def reciprocal_ranks(run, graph, split, *options):
    """Yield the filtered reciprocal rank of each head and tail of a split."""
    answers = defaultdict(set)
    for head, relation, tail in (triple for part in ("train", "valid", "test") for triple in triples(graph, part)):
        answers[head, relation, "?"].add(tail)
        answers["?", relation, tail].add(head)
    asked = [pair for h, r, t in triples(graph, split) for pair in (((h, r, "?"), t), (("?", r, t), h))]
    queries = write(run.parent / "queries.tsv", ["\t".join(query) for query, _ in asked])
    command = BIN / "swsp", "predict", run, "--queries", queries, "--json", "--include-known", "-k", LISTED, *options
    output = (json.loads(line) for line in measured(*command).output.split("\n") if line.startswith("{"))
    for (query, right), answer in zip(asked, output, strict=True):
        scores = {result["name"]: result["score"] for result in answer["results"]}
        rivals = [score for name, score in scores.items() if name not in answers[query]]
        own = scores.get(right)
        yield 0 if own is None else 1 / (1 + sum(score > own for score in rivals) + rivals.count(own) / 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--asked", type=Path)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch:
        data, run, options = Path(scratch, "data"), Path(scratch, "run"), []
        for split in "train", "valid":
            write(data / f"{split}.txt", lines(arguments.graph, f"{split}.txt"))
        measured(BIN / "swsp", "train", "--data", data, "--out", run, *arguments.overrides)
        if arguments.asked:
            options = ["--facts", write(Path(scratch, "facts.tsv"), lines(arguments.asked, "train.txt"))]
        found = list(reciprocal_ranks(run, arguments.asked or arguments.graph, arguments.split, *options))
    hits = {f"Hits@{k}": f"{sum(value >= 1 / k for value in found) / len(found):.4f}" for k in (1, 10)}
    print_table([{"Queries": len(found), "MRR": f"{sum(found) / len(found):.4f}", **hits}])
