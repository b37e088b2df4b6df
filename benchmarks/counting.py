"""Measures the time and the memory of counting a large graph's evidence: python benchmarks/counting.py MILLIONS...

The graph is generated, with a tenth as many entities as triples. Its degrees follow Zipf's law, so it has hubs.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import BIN, hardware, measured, mib, print_table
from generated import write_graph

from dist_swsp.evidence.experts import alone
from dist_swsp.tasks.datasets import open_dataset
from dist_swsp.tasks.graph.evidence import GraphExperts
from dist_swsp.tasks.graph.triples import Graph


def count(folder):
    """Count a prepared graph, and then look for the evidence on its validation queries."""
    dataset, started = open_dataset(folder), time.perf_counter()
    arrays = GraphExperts.count(dataset, ["train"], alone)
    experts, counted = GraphExperts(arrays), time.perf_counter()
    heads, relations, _ = next(Graph(dataset).blocks(["valid"])).astype(np.int64).T
    experts.consult(np.stack([heads, 2 * relations], axis=1)).proposed()
    return {
        "Triples": f"{dataset.sizes['train']:,}",
        "Largest degree": f"{experts.graph.degrees(np.arange(dataset.entities)).max():,}",
        "Counting, s": f"{counted - started:.1f}",
        "A query, ms": f"{1e3 * (time.perf_counter() - counted) / len(heads):.2f}",
        "Stored, MiB": mib(sum(values.nbytes for values in arrays.values())),
    }


def row(millions):
    with tempfile.TemporaryDirectory() as scratch:
        raw = write_graph(Path(scratch, "raw"), millions * 10**5, millions * 10**6)
        measured(BIN / "swsp", "prepare", raw, "--out", Path(scratch, "data"))
        done = measured(sys.executable, __file__, Path(scratch, "data"))  # a process of its own has its own peak
    return json.loads(done.output) | {"Peak, MiB": mib(done.peak)}


if __name__ == "__main__":
    if Path(sys.argv[1]).is_dir():
        print(json.dumps(count(Path(sys.argv[1]))))
    else:
        print(hardware())
        print_table([row(int(millions)) for millions in sys.argv[1:]])
