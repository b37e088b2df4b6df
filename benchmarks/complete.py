"""Counts how many of `swsp complete`'s triples are held out: python benchmarks/complete.py GRAPH...

The model is trained on the graph's train file alone.
"""

import json
import sys
import tempfile
from pathlib import Path

from common import BIN, hardware, measured, print_table, train
from corpora import lines, write

LISTED = 100


def row(graph):
    with tempfile.TemporaryDirectory() as scratch:
        data, run = write(Path(scratch, "data/train.txt"), lines(graph, "train.txt")).parent, Path(scratch, "run")
        _, training = train(1, run, "--data", data, "train.evidence=true")
        done = measured(BIN / "swsp", "complete", run, "-k", LISTED, "--json")
    found = [json.loads(line) for line in done.output.split("\n") if line.startswith("{")]
    held_out = {*lines(graph, "valid.txt"), *lines(graph, "test.txt")}
    right = sum("{head}\t{relation}\t{tail}".format(**triple) in held_out for triple in found)
    return {
        "Graph": graph.name,
        "In valid or test": f"{right / LISTED:.0%}",
        "Mean probability": f"{sum(triple['probability'] for triple in found) / LISTED:.0%}",
        "Training, s": f"{training.seconds:.0f}",
        "`complete`, s": f"{done.seconds:.0f}",
    }


if __name__ == "__main__":
    print(hardware())
    print_table([row(Path(graph)) for graph in sys.argv[1:]])
