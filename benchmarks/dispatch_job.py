"""Our gate and dispatch beside DeepSpeed's stock MoE layer: deepspeed --num_gpus 2 benchmarks/dispatch_job.py

Both take the same samples to two experts that do nothing, and back, forwards and backwards.
"""

import statistics
import time
from dataclasses import replace
from functools import partial

import torch
from common import print_table

from dist_swsp.ops.gating import noisy_top_k
from dist_swsp.ops.products import linear
from dist_swsp.ops.rows import mix, pick
from dist_swsp.parallel.dispatch import Dispatch
from dist_swsp.parallel.launch import joined

SAMPLES, WIDTH, K, REPEATS = 4096, 100, 2, 9  # samples on each rank


def ours(group, weight, samples):
    experts = weight.shape[1]
    outputs = torch.nn.functional.pad(linear(samples, weight), (0, experts))
    spaces, weights, *_ = noisy_top_k(outputs, samples.new_zeros(SAMPLES, experts), K)
    dispatch = Dispatch(group, spaces, spaces // (experts // group.size), experts)
    arrived = dispatch.send(samples)
    returned = dispatch.reply(pick(arrived.rows, arrived.index))
    return mix(returned, weights, samples.new_zeros(SAMPLES), samples.new_zeros(WIDTH), dispatch.places_BK)


def stock(group, weight):
    from deepspeed.moe.layer import MoE

    options = {"k": K, "drop_tokens": False, "use_rts": False, "top2_2nd_expert_sampling": False}
    layer = MoE(WIDTH, torch.nn.Identity(), weight.shape[1], group.size, **options).to(group.device)
    layer.set_deepspeed_parallelism()
    layer.deepspeed_moe.gate.wg.weight.data.copy_(weight.T)
    return lambda samples: layer(samples)[0]


def compare(group, experts, collapsed):
    torch.manual_seed(0)
    weight = torch.randn(WIDTH, experts, device=group.device) / WIDTH
    weight[0] = 10.0 * collapsed * (torch.arange(experts) < K)
    torch.manual_seed(group.rank + 1)
    samples = torch.randn(SAMPLES, WIDTH, device=group.device)
    samples[:, 0] = 1
    samples.requires_grad_(), weight.requires_grad_()
    systems = {
        "Stock MoE, ms": stock(group, weight.detach()),
        "Ours, ms": partial(ours, group, weight),
        "Ours without shared memory, ms": partial(ours, replace(group, outboxes=None), weight),
    }
    times = {name: [] for name in systems}
    for _ in range(REPEATS):
        for name, system in systems.items():
            group.max(0)
            started = time.perf_counter()
            found = system(samples)
            found.sum().backward()
            group.sum(samples.grad.sum()).item()  # waits for all ranks and devices
            times[name].append(1e3 * (time.perf_counter() - started))
            torch.testing.assert_close(found, samples, atol=1e-4, rtol=1e-4)  # so none was dropped
    medians = {name: f"{statistics.median(found):.1f}" for name, found in times.items()}
    return {"Experts": experts, "Routing": "collapsed" if collapsed else "even", **medians}


if __name__ == "__main__":
    with joined() as group:
        rows = [compare(group, experts, collapsed) for experts in (4, 64) for collapsed in (False, True)]
        if group.rank == 0:
            print_table(rows)
