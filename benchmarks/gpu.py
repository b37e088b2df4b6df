"""Checks a recipe on a GPU against the CPU, or times the GPU: python benchmarks/gpu.py check|time DATA

With `--device cpu` it runs the GPU's code on the CPU, which checks this script and says nothing about a GPU.
"""

import argparse
import os
import sys
import time
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import torch
from common import hardware, print_table
from plain import PlainSwitchSpaces

from dist_swsp.config.engine import EngineSettings
from dist_swsp.ops import backend
from dist_swsp.parallel.group import Group
from dist_swsp.parallel.launch import joined
from dist_swsp.tasks.datasets import resolve, task_of
from dist_swsp.tasks.defaults import load_settings
from dist_swsp.tasks.registry import problem_for
from dist_swsp.training.learner import Learner
from dist_swsp.training.objective import objective
from dist_swsp.training.optimizers import DenseAdam, TableOptimizer, step_sizes

FIVE = ["model.spaces=P100*2,D100*2,E100", "model.k=2", "train.negatives=256"]
BF16 = EngineSettings.model_validate({"torch_autocast": {"enabled": True}})
CHECKED = 20  # steps
CALM = ["train.batch_size=2048", "train.lr=0.003"]  # low enough for rounding not to grow
FORMS = {
    "Eager": {},
    "Exchange through the process group": {"looped": True},
    "CUDA graph": {"recorded": True},
    "CUDA graph with the exchange": {"recorded": True, "looped": True},
    "Compiled, in a CUDA graph": {"recorded": True, "compiled": True},
    "bfloat16 products": {"recorded": True, "engine": BF16},
}


def batches(settings, dataset, device):
    task = problem_for(settings, dataset)
    loader = task.loader(["train"], settings.train.batch_size)
    with closing(loader.batches()) as stream:
        for step, samples in enumerate(stream, 1):
            yield step, task.batch(samples, step, device)


def learner_for(settings, dataset, group, engine=None, compiled=False, recorded=False, looped=False):
    model = problem_for(settings, dataset).new_model(replace(group, looped=looped))
    model.initialise()
    learner = Learner(model, settings.train, engine or EngineSettings())
    first = next(batches(settings, dataset, group.device))[1]
    recorded &= group.device.type == "cuda"
    learner.prepare(first, compiled, recorded)
    if (learner.compiled, learner.recorded) != (compiled, recorded):
        sys.exit("FAILED: the step could not be compiled or recorded.")
    return learner


def quality(settings, dataset, model):
    metrics = problem_for(settings, dataset).evaluate(model, "valid", samples=512)
    return metrics.get("mean_rank") or metrics["map"]


def on_the_cpu(settings, dataset):
    """Return the CPU's losses and ranking. This avoids DeepSpeed's engine, which would move the gate to the GPU."""
    model, losses = problem_for(settings, dataset).new_model(Group(device=torch.device("cpu"))), []
    model.initialise()
    rows, dense = TableOptimizer(model.tables, settings.train), DenseAdam(model.parameters(), settings.train.gate_lr)
    for step, batch in islice(batches(settings, dataset, model.group.device), CHECKED):
        loss = objective(model(batch), batch, model, settings.train).loss
        loss.backward()
        losses.append(loss.item())
        rows.step(step_sizes(step, 1.0))
        if model.gated:
            dense.step_size = step_sizes(step, 1.0).adam
            dense.step()
            model.zero_grad()
    return torch.tensor(losses), quality(settings, dataset, model)


def check(settings, dataset, group):
    rows, (expected, ranking) = [], on_the_cpu(settings, dataset)
    for form, options in FORMS.items():
        with backend.kernels(False):
            learner = learner_for(settings, dataset, group, **options)
            steps = islice(batches(settings, dataset, group.device), CHECKED)
            losses = torch.tensor([learner.step(batch, step, 1.0).loss.item() for step, batch in steps])
            if learner.settle() or learner.recorded != (group.device.type == "cuda" and "recorded" in options):
                sys.exit(f"FAILED: {form} overflowed a message, or could not be recorded.")
            ranking_gap = abs(quality(settings, dataset, learner.model) / ranking - 1)
        loss_gap, slack = (losses - expected).abs().max().item(), 50 if "engine" in options else 1
        verdict = "ok" if loss_gap < 1e-3 * slack and ranking_gap < 5e-3 * slack else "FAILED"
        print(f"{form}: {verdict}", file=sys.stderr)
        rows.append(
            {
                "Form": form,
                "Recorded": learner.recorded,
                "Loss gap": f"{loss_gap:.1e}",
                "Ranking gap": f"{ranking_gap:.1e}",
                "": verdict,
            }
        )
    print_table(rows)
    return all(row[""] == "ok" for row in rows)


def timed(action, device):
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    started = time.perf_counter()
    result = action()
    wait()
    return time.perf_counter() - started, result


def rate(step, stream, device, steps):
    """Measure the samples per second, including their loading, after as many steps of warm-up."""

    def run():
        return sum((step(batch, number), batch.size)[1] for number, batch in islice(stream, steps))

    run()
    seconds, samples = timed(run, device)
    return samples / seconds


def bandwidth_limit(settings, device):
    """Return the samples per second that memory bandwidth would allow.

    It assumes that a step only reads its rows twice and writes them, and writes and reads its scores in each pass.
    """
    source = torch.ones(2**28 if device.type == "cuda" else 2**25, device=device)
    target = source.clone()
    bandwidth = 2 * source.nbytes / min(timed(lambda: target.copy_(source), device)[0] for _ in range(5))
    k, dim = settings.model.k, settings.model.signature[0].dim
    return bandwidth / (4 * (3 * 2 * (1 + k) * dim + 4 * k * settings.train.negatives))


def benchmark(dataset, group, sizes, steps):
    rows, device = [], group.device
    forms = {
        "Eager": {},
        "CUDA graph": {"recorded": True},
        "Compiled too": {"recorded": True, "compiled": True},
        "Compiled, exchange looped": {"recorded": True, "compiled": True, "looped": True},
        "bfloat16 too": {"recorded": True, "compiled": True, "engine": BF16},
    }
    for size in sizes:
        settings = load_settings(None, [*FIVE, f"train.batch_size={size}"])
        plain = PlainSwitchSpaces(settings, dataset, device)
        rates = {"Plain PyTorch": rate(plain.learn, batches(settings, dataset, device), device, steps)}
        for form, options in forms.items():
            torch.compiler.reset()
            learner = learner_for(settings, dataset, group, **options)
            stream = batches(settings, dataset, device)
            rates[form] = rate(
                lambda batch, step, learner=learner: learner.step(batch, step, 1.0), stream, device, steps
            )
            if learner.settle():  # void steps take as long as others
                print(f"{form}: a message overflowed", file=sys.stderr)
        rates["Bandwidth limit"] = bandwidth_limit(settings, device)
        print(size, rates, file=sys.stderr)
        rows.append({"Samples/s at a batch of": f"{size:,}"} | {name: f"{found:,.0f}" for name, found in rates.items()})
    print_table(rows)
    problem = problem_for(settings, dataset)
    seconds = [timed(lambda: problem.evaluate(learner.model, "test"), device)[0] for _ in range(2)]
    print(f"\nRanking the test split takes {seconds[-1]:.3f} s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["check", "time"])
    parser.add_argument("data", help="anything that `swsp prepare` reads")
    parser.add_argument("overrides", nargs="*", help="for `check`, as for `swsp train`")
    parser.add_argument("--config", type=Path, help="for `check`")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--batches", type=int, nargs="+", default=[4096, 32768, 131072])
    parser.add_argument("--steps", type=int, default=50)
    arguments = parser.parse_intermixed_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        sys.exit("torch sees no GPU.")
    os.environ["DS_ACCELERATOR"] = arguments.device
    layers = {"recipe": arguments.config, "overrides": [*CALM, *arguments.overrides], "task": task_of(arguments.data)}
    settings = load_settings(**layers)
    with joined() as group:
        print(hardware(), torch.cuda.get_device_name() if arguments.device == "cuda" else "", sep="; ")
        dataset = resolve(arguments.data, settings)
        if arguments.job == "check":
            sys.exit(not check(load_settings(**layers, dataset=dataset), dataset, group))
        with backend.kernels(False):
            benchmark(dataset, group, arguments.batches, arguments.steps)
