"""PyKEEN as a peer: python pykeen_job.py DATASET. Prints its best rates, in samples a second, as JSON."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from pykeen.evaluation import RankBasedEvaluator
from pykeen.models import ComplEx, RotatE
from pykeen.training import SLCWATrainingLoop
from pykeen.triples import CoreTriplesFactory

from dist_swsp.data.shards import Records
from dist_swsp.tasks.datasets import open_dataset

DIMENSIONS = 100  # complex ones, so 200 real
NEGATIVES = 50  # fewer than we score
TRIPLES = 20_000  # a step costs the same on any part of the triples
PAIRS = 10**7  # of a query and a candidate, in a timing


class Timed(RankBasedEvaluator):
    """Records when each batch is done, so that PyKEEN's setup is left out of the time."""

    def __init__(self):
        super().__init__()
        self.batches = []

    def process_scores_(self, hrt_batch, *args, **kwargs):
        super().process_scores_(hrt_batch, *args, **kwargs)
        self.batches.append((time.perf_counter(), len(hrt_batch)))


def training(dataset, triples, batch_size):
    """Measure PyKEEN's training speed. With inverse triples, one of its instances is one of our samples."""
    triples = triples[:TRIPLES]
    factory = CoreTriplesFactory(triples, dataset.entities, dataset.relations, create_inverse_triples=True)
    loop = SLCWATrainingLoop(
        model=RotatE(triples_factory=factory, embedding_dim=DIMENSIONS, loss="nssa", random_seed=0),
        triples_factory=factory,
        optimizer="adam",
        negative_sampler_kwargs={"num_negs_per_pos": NEGATIVES},
        automatic_memory_optimization=False,
    )
    started = time.perf_counter()
    loop.train(factory, num_epochs=1, batch_size=batch_size, use_tqdm=False, pin_memory=False)
    return 2 * len(triples) / (time.perf_counter() - started)


def ranking(model, test, known, batch_size):
    evaluator, some = Timed(), test[: max(PAIRS // model.num_entities // 2, 2 * batch_size)]
    evaluator.evaluate(model, some, batch_size=batch_size, use_tqdm=False, additional_filter_triples=[known])
    times, queries = zip(*evaluator.batches, strict=True)
    return sum(queries[1:]) / (times[-1] - times[0])


def main(dataset):
    train, test = (Records(dataset.shards([split])) for split in ("train", "test"))
    train, test = (torch.from_numpy(split.read(0, len(split)).astype(np.int64)) for split in (train, test))
    large = dataset.entities > 10**6  # its ranking holds batch x entities x dimensions numbers
    factory = CoreTriplesFactory(train, dataset.entities, dataset.relations)
    model = ComplEx(triples_factory=factory, embedding_dim=DIMENSIONS, regularizer=None, random_seed=0)
    rates = {"ranking": max(ranking(model, test, train, size) for size in ([1, 2] if large else [1, 2, 4, 8, 32]))}
    del model
    rates["training"] = max(training(dataset, train, size) for size in ([8192] if large else [512, 768, 2048]))
    print(json.dumps(rates))


if __name__ == "__main__":
    main(open_dataset(Path(sys.argv[1])))
