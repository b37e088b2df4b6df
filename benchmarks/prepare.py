"""Time and memory of `swsp prepare`, and of streaming one epoch, at 10 and 100 million triples.

python benchmarks/prepare.py    (needs 25 GiB of disk)
"""

import sys
import tempfile
from pathlib import Path

from common import BIN, hardware, measured, mib, print_table
from generated import write_triples

STREAM = """
import itertools, pathlib, sys
from dist_swsp.data.loader import Loader
from dist_swsp.tasks.datasets import open_dataset
loader = Loader(open_dataset(pathlib.Path(sys.argv[1])).shards(["train"]), 2, 4096, seed=0)
assert sum(batch.size for batch in itertools.islice(loader.batches(), loader.steps_per_epoch)) == loader.samples
"""


def run(triples, scratch):
    raw = write_triples(scratch / "all.tsv", triples, entities=triples // 10)
    preparing, peak, _ = measured(BIN / "swsp", "prepare", raw, "--out", scratch / "data")
    streaming, stream_peak, _ = measured(sys.executable, "-c", STREAM, scratch / "data")
    return {
        "Triples": f"{triples:,}",
        "Names": f"{triples // 10:,}",
        "File, MiB": mib(raw.stat().st_size),
        "Prepare, s": f"{preparing:.0f}",
        "Its peak, MiB": mib(peak),
        "Stream an epoch, s": f"{streaming:.1f}",
        "Its peak with torch, MiB": mib(stream_peak),
    }


if __name__ == "__main__":
    print(hardware())
    rows = []
    for triples in 10**7, 10**8:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(run(triples, Path(folder)))
    print_table(rows)
