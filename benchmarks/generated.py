"""Large random graphs for the benchmarks of scale."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

BLOCK = 1_000_000


def write_triples(path, triples, entities, relations=100, seed=0):
    """A tab-separated file with string names. Heads go round in order, so that every entity occurs."""
    rng = np.random.default_rng(seed)
    options = pacsv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for start in range(0, triples, BLOCK):
            size = min(BLOCK, triples - start)
            columns = {
                "head": _names("/entity/", (start + np.arange(size)) % entities),
                "relation": _names("/relation/", rng.integers(relations, size=size)),
                "tail": _names("/entity/", rng.integers(entities, size=size)),
            }
            pacsv.write_csv(pa.table(columns), file, options)
    return path


def _names(prefix, ids):
    return pc.binary_join_element_wise(prefix, pa.array(ids).cast(pa.string()), "")
