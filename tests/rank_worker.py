"""What each real process does for test_ranks.py: python rank_worker.py OUT SMALL_DATASET LARGE_DATASET"""

import re
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import torch
from cuda_graph import capture
from helpers import build, gradients, random_batch, with_dropout
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dist_swsp.config.engine import EngineSettings
from dist_swsp.core.storage import remove_folder
from dist_swsp.model import candidates
from dist_swsp.ops import backend
from dist_swsp.parallel import outboxes, room
from dist_swsp.parallel.launch import joined
from dist_swsp.runs import checkpoint
from dist_swsp.tasks.datasets import open_dataset
from dist_swsp.tasks.defaults import load_settings
from dist_swsp.tasks.registry import problem_for
from dist_swsp.training import recording
from dist_swsp.training.learner import Learner

FIVE = "model.spaces=P8*2,D8*2,E8"
ADAM = "train.optimizer=adam train.lr=0.003"
RELATIONS = "model.score=complex train.relation_loss=1 train.norm=dura train.regularization=0.02 train.lr=0.03"
SCENARIOS = {
    "five spaces": FIVE,
    "the paper's form": f"{FIVE} model.trunk=false model.combine=logsumexp train.loss=logistic train.lr=0.03",
    "adam": f"{FIVE} {ADAM}",
    "unequal dimensions": "model.spaces=D8,P4,E6,P8 model.k=1 model.curvature=space",
    "with dropout": f"{FIVE} train.self_negative=0.1",
    "collapsed, with dropout": f"{FIVE} model.k=1 train.self_negative=0.1",
    "relations, with dropout": f"model.spaces=E8*5 {RELATIONS}",
    "relations in one space, with dropout": f"model.spaces=E8 {RELATIONS}",
    "relations, collapsed, with dropout": f"model.spaces=E8*3 model.k=1 {RELATIONS}",
    "bags": FIVE,
    "grown": "model.spaces=P8*5 model.grown=true",
    "grown, a focus, with dropout": f"model.spaces=E8*5 model.grown=true {RELATIONS}",
    "grown, a focus, one sample, with dropout": f"model.spaces=E8*3 model.k=1 model.grown=true {RELATIONS}",
    "as between GPUs, grown, a focus, one sample": "model.spaces=P8*3 model.grown=true",
    "as between GPUs, grown, a focus, with dropout": "model.spaces=P8*4 model.grown=true train.self_negative=0.1",
    "a focus, with dropout": f"{FIVE} train.optimizer=rmsprop train.lr=0.003 train.self_negative=0.1",
    "a focus, one sample": "model.spaces=P8,E4:dot model.k=1 train.loss=softmax",
    "as between GPUs, a focus, with bags": "model.spaces=D8,P4,E6:dot train.loss=softmax",
    "unequal dimensions, with bags": "model.spaces=P32,D4,E4,P4",
    "one space": "model.spaces=E8 model.score=complex train.loss=softmax",
    "two spaces": "model.spaces=P8,D4 model.k=1",
    "product": "model.spaces=P8,D8,E8 model.k=3",
    "collapsed": f"{FIVE} model.k=1",
    "collapsed without a trunk": f"{FIVE} model.k=1 model.trunk=false",
    "one sample": FIVE,
    "one sample in one space": "model.spaces=P8",
    "the paper's gate": f"{FIVE} model.trunk=false model.gate_input=spaces model.gate_layer=conv2d train.lr=0.03",
    "a gate for each pair, with bags": f"{FIVE} model.gate_input=pair model.score=distance train.lr=0.03",
    "mixed scores, regularised": "model.spaces=P8:mur,E8:complex,E8:rotate train.regularization=0.05 train.lr=0.03",
    "as between hosts, with bags": FIVE,
    "as between GPUs": FIVE,
    "as between GPUs, one sample": FIVE,
    "as between GPUs, one space, with bags": "model.spaces=E8:dot train.loss=softmax",
    "as between GPUs, unequal dimensions, with bags": f"model.spaces=D8,P4,E6,P8 {ADAM}",
    "as between GPUs, overflowing, with bags": f"{FIVE} {ADAM}",
    "overflowing": f"{FIVE} {ADAM}",
    "as between GPUs, collapsed": f"{FIVE} model.k=1",
    "some messages too big for shared memory": FIVE,
}


def learner_for(group, overrides, **sizes):
    model, settings = build("train.balance=0.1", *overrides.split(), group=group, **sizes)
    return Learner(model, settings.train, EngineSettings())


def scenario(name, group):
    sockets = patch.object(group, "outboxes", None if "as between" in name else group.outboxes)
    cramped = patch.object(outboxes, "SIZE", 300 if "too big" in name else outboxes.SIZE)
    tight = patch.multiple(room, **{"SLACK": 1, "DEVIATIONS": 0} if "overflowing" in name else {"SLACK": room.SLACK})
    on_gpus = "GPUs" in name and group.size > 1
    with sockets, cramped, tight, backend.kernels(not on_gpus), patch.object(recording, "capture", capture):
        return trained(name, group, recorded=on_gpus)


def trained(name, group, recorded):
    def start():
        learner = learner_for(group, SCENARIOS[name])
        if "collapsed" in name:
            learner.model.gate.bias.data[0] = 100
        return learner

    def batch(step):
        found = random_batch(1 if "one sample" in name else 50, step, "bags" in name, group.rank, group.size)
        found = replace(found, focus=3 * ("focus" in name))
        return with_dropout(found) if "dropout" in name else found

    learner = start()
    first = learner.backward(batch(0))
    result = {"gradients": gradients(learner.model), "spaces": first.routing.spaces_BK, "losses": []}
    learner, losses = start(), result["losses"]
    learner.prepare(batch(0), compiled=False, recorded=recorded)
    result |= {"collectives": 0, "replayed": 0, "reads": learner.device_reads}
    while len(losses) < 20:
        for step in range(len(losses), min(len(losses) + 4, 20)):  # as on a GPU, several steps pass before a look
            outcome = learner.step(batch(step), step + 1, 1.0)
            losses.append(outcome.loss.item())
            result["collectives"] = max(result["collectives"], outcome.collectives)
        void = learner.settle()
        del losses[len(losses) - void :]
        result["replayed"] += void
    return result | {"recorded": bool(learner.recordings)}


class Produced(TorchDispatchMode):
    """Counts the numbers that operations write. Views write none, and indexed updates only their source."""

    numbers = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if not func.is_view:
            written = args[3] if func.__name__.startswith(("index_add_", "index_copy_")) else result
            self.numbers += sum(t.numel() for t in tree_leaves(written) if isinstance(t, torch.Tensor))
        return result


def cost(group, spaces, **sizes):
    """The numbers written and the sizes of the matrix products in one step, with every sample in spaces 0 and 1."""
    learner = learner_for(group, f"model.spaces={spaces}", **sizes)
    learner.model.gate.bias.data[:2] = 100
    with Produced() as produced, patch.object(candidates, "products", wraps=candidates.products) as products:
        learner.backward(random_batch(300, rank=group.rank, ranks=group.size))
        learner.update(1, 1.0)
    return produced.numbers, [(*call.args[0].shape, *call.args[1].shape) for call in products.call_args_list]


def memory(group, dataset, folder):
    """Peak resident bytes above idle from initialisation to reloading, and the bytes of this rank's tables."""

    def resident(line):
        return 1024 * int(re.search(rf"{line}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    idle = resident("VmRSS")
    learner = learner_for(group, "model.spaces=P128*5", entities=dataset.entities)
    model = learner.model
    learner.backward(random_batch(rank=group.rank, ranks=group.size, entities=dataset.entities))
    learner.update(1, 1.0)
    problem_for(load_settings(), dataset).evaluate(model, "test", samples=6)
    checkpoint.save(folder, model.tables, learner.replicated(), {}, group)
    checkpoint.Checkpoint(folder).load(model.tables, learner.replicated())
    group.each(lambda: None)
    group.once(lambda: remove_folder(folder))
    stored = sum(array.nbytes for table in model.tables for array in table.arrays.values())
    return {"peak": resident("VmHWM") - idle, "stored": stored}


def main(out, small, large):
    outboxes.SPINS = 10  # there are more ranks than cores, so one that waits should soon give up its own
    with joined() as group:
        result = {name: scenario(name, group) for name in SCENARIOS}
        result["shares memory"] = group.outboxes is not None
        result["cost"] = {
            "base": cost(group, "P32*6"),
            "large tables": cost(group, "P32*6", entities=50_000, relations=10_000),
            "many spaces": cost(group, "P32*48"),
        }
        for name in "five spaces", "two spaces":
            model = learner_for(group, SCENARIOS[name], entities=small.entities, relations=2 * small.relations).model
            problem = problem_for(load_settings(), small)
            result[name]["metrics"] = [dict(problem.evaluate(model, "test", samples)) for samples in (None, 2)]
            checkpoint.save(out / name, model.tables, dict(model.named_parameters()), {}, group)
        result["memory"] = memory(group, large, out / "large")
        torch.save(result, out / f"{group.rank}.pt")


if __name__ == "__main__":
    out, small, large = map(Path, sys.argv[-3:])
    main(out, open_dataset(small), open_dataset(large))
