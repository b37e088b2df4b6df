"""Large random graphs for the benchmarks of scale."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

BLOCK = 1_000_000
TEXT = pacsv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")


def write_triples(path, triples, entities, relations=100, seed=0):
    """Write a tab-separated file with string names. The heads cycle through the entities, so that every one occurs."""
    rng = np.random.default_rng(seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for start in range(0, triples, BLOCK):
            size = min(BLOCK, triples - start)
            head, relation = (start + np.arange(size)) % entities, rng.integers(relations, size=size)
            pacsv.write_csv(_table(head, relation, rng.integers(entities, size=size)), file, TEXT)
    return path


def write_graph(folder, entities, triples, held_out=500, relations=100):
    """Write splits with something to learn: names follow Zipf's law, and each relation has its own popular tails."""
    rng, total = np.random.default_rng(0), triples + 2 * held_out
    relation, (head, tail) = rng.integers(relations, size=total), (entities ** rng.random((2, total))).astype(np.int64)
    head[rng.permutation(total)[:entities]] = np.arange(entities)  # so that every entity occurs
    tail = (tail + relation * (entities // relations)) % entities
    _, distinct = np.unique((head * relations + relation) * entities + tail, return_index=True)
    table = _table(head, relation, tail).take(np.sort(distinct))
    folder.mkdir(parents=True)
    for split, rows in (
        ("valid", table[:held_out]),
        ("test", table[held_out : 2 * held_out]),
        ("train", table[2 * held_out :]),
    ):
        pacsv.write_csv(rows, folder / f"{split}.txt", TEXT)
    return folder


def _table(head, relation, tail):
    return pa.table([_names("/entity/", head), _names("/relation/", relation), _names("/entity/", tail)], list("hrt"))


def _names(prefix, ids):
    return pc.binary_join_element_wise(prefix, pa.array(ids).cast(pa.string()), "")
