"""Quality and speed of a recipe in one process and on two ranks, beside PyKEEN's RotatE.

python benchmarks/graph.py FOLDER_OF_SPLITS RECIPE
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from common import BIN, hardware, measured, print_table, train
from pykeen.models import RotatE
from pykeen.training import SLCWATrainingLoop
from pykeen.triples import CoreTriplesFactory

from dist_swsp.allocator import keep_freed_memory
from dist_swsp.data.dataset import Dataset
from dist_swsp.data.loader import Records
from dist_swsp.recipes import load_settings

PEER_TRIPLES = 20_000  # its step costs the same on any part of the triples
PEER_NEGATIVES = 50  # the paper's number, fewer than our recipes score
PEER_BATCHES = 256, 512, 768, 1024, 2048


def pykeen_speeds(data, dimensions, our_allocator):
    """Samples a second at each batch size. With inverse triples, one of its instances is one of our samples."""
    if our_allocator:
        keep_freed_memory()
    dataset = Dataset(data)
    records = Records(dataset.shards(["train"]))
    triples = torch.from_numpy(records.read(0, min(PEER_TRIPLES, len(records))).astype(np.int64))
    factory = CoreTriplesFactory(triples, dataset.entities, dataset.relations, create_inverse_triples=True)
    speeds = {}
    for batch_size in PEER_BATCHES[:1] + PEER_BATCHES:  # the first is a warm-up
        model = RotatE(triples_factory=factory, embedding_dim=dimensions // 2, loss="nssa", random_seed=0)
        loop = SLCWATrainingLoop(
            model=model,
            triples_factory=factory,
            optimizer="adam",
            negative_sampler_kwargs={"num_negs_per_pos": PEER_NEGATIVES},
            automatic_memory_optimization=False,
        )
        started = time.perf_counter()
        loop.train(factory, num_epochs=1, batch_size=batch_size, use_tqdm=False, pin_memory=False)
        speeds[batch_size] = 2 * len(triples) / (time.perf_counter() - started)
    return speeds


def main(raw, recipe, scratch):
    print(hardware())
    preparing, _ = measured(BIN / "swsp", "prepare", raw, "--out", scratch / "data")
    runs = {n: train(n, scratch / f"run{n}", "--data", scratch / "data", "--config", recipe) for n in (1, 2)}
    print_table(
        [
            {
                "Ranks": ranks,
                "Training, s": f"{metrics['train']['seconds']:.0f}",
                "Whole command, s": f"{seconds:.0f}",
                "Samples/s": f"{metrics['train']['samples_per_s']:,.0f}",
                "Max/mean load": f"{metrics['train']['max_to_mean_per_space']:.2f}",
                "Valid MRR": f"{metrics['valid']['mrr']:.3f}",
                **{f"Test {key}": f"{metrics['test'][key]:.3f}" for key in ("mrr", "hits@1", "hits@3", "hits@10")},
            }
            for ranks, (metrics, seconds) in runs.items()
        ]
    )
    dataset, swsp = Dataset(scratch / "data"), BIN / "swsp"
    query = ["--head", dataset.names("entities", [0])[0], "--relation", dataset.names("relations", [0])[0]]
    commands = {
        "--help": measured(swsp, "--help")[0],
        "prepare": preparing,
        "eval": measured(swsp, "eval", scratch / "run2")[0],
        "predict": measured(swsp, "predict", scratch / "run2", *query)[0],
    }
    print_table([{f"swsp {name}, s": f"{seconds:.2f}" for name, seconds in commands.items()}])
    model = load_settings(recipe).model
    dimensions = model.k * max(space.dim for space in model.signature)
    rows = []
    for name, our_allocator in ("as installed", False), ("with our allocator setting", True):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            speeds = pool.submit(pykeen_speeds, scratch / "data", dimensions, our_allocator).result()
        best = max(speeds, key=speeds.get)
        rows.append(
            {
                f"PyKEEN RotatE, {dimensions} real dimensions": name,
                "Best batch": best,
                "Samples/s": f"{speeds[best]:,.0f}",
                "Our one process is": f"{runs[1][0]['train']['samples_per_s'] / speeds[best]:.1f}x",
            }
        )
    print_table(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("recipe", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(arguments.data, arguments.recipe, Path(folder))
