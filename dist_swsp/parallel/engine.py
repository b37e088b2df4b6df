"""Starts DeepSpeed's process groups and its engine. Its private names, and torch's, appear only here."""

import atexit
import os
import sys
import time
from contextlib import redirect_stdout
from datetime import timedelta
from typing import Any

import torch
from torch import distributed, nn
from torch.distributed import distributed_c10d as c10d

from dist_swsp.config.engine import EngineSettings
from dist_swsp.parallel.group import Group
from dist_swsp.parallel.interrupts import Interrupts

with redirect_stdout(sys.stderr):  # its loggers keep the stream that they find, and standard output is for results
    import deepspeed
    from deepspeed.utils import groups

START_UP = timedelta(minutes=2)  # ranks get at least this long to start, whatever the timeout
SETTLING = 0.2  # seconds


def connect(timeout: float, interrupts: Interrupts) -> Group:
    """Connect the ranks that the environment describes, or one rank. No collective waits longer than `timeout`."""
    deepspeed.ops.__compatible_ops__ = {}  # else a CPU start compiles a shared-memory op, for over a minute
    limit = timedelta(seconds=timeout)
    c10d.default_pg_timeout = c10d.default_pg_nccl_timeout = limit  # DeepSpeed gives its subgroups none of their own
    accelerator, launched = deepspeed.get_accelerator(), "WORLD_SIZE" in os.environ
    device = torch.device(accelerator.device_name(int(os.environ.setdefault("LOCAL_RANK", "0"))))
    if device.type != "cpu":
        accelerator.set_device(device.index)
    elif launched and "OMP_NUM_THREADS" not in os.environ:  # threads that compete for cores collapse the rate
        torch.set_num_threads(max(1, torch.get_num_threads() // int(os.environ.get("LOCAL_SIZE", 1))))
    backend = "gloo" if device.type == "cpu" else accelerator.communication_backend_name()
    if not launched and not distributed.is_initialized():  # no port, so any number of such jobs can share a machine
        distributed.init_process_group(backend, store=distributed.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed(backend, auto_mpi_discovery=False, timeout=max(limit, START_UP))
    rank, size = distributed.get_rank(), distributed.get_world_size()
    groups._create_expert_and_data_parallel(size)
    experts = groups._get_expert_parallel_group(f"ep_size_{size}")
    control = distributed.new_group(backend="gloo") if size > 1 else None
    group = Group(rank, size, device, interrupts, deepspeed.comm, experts, control, timeout)
    if size > 1 and device.type == "cpu":
        group.share_memory()
    c10d._set_pg_timeout(limit)
    if size > 1:
        atexit.unregister(_settle)
        atexit.register(_settle)
    return group


def _settle() -> None:
    """Let gloo's threads release their last tensors. One that does so while Python shuts down aborts the process."""
    time.sleep(SETTLING)


def available_memory(device: torch.device) -> int:
    """Return the free bytes on a GPU, or on the host within its container's limit."""
    return deepspeed.get_accelerator().available_memory(device.index)


def initialize(model: nn.Module, optimizer: torch.optim.Optimizer, settings: EngineSettings, reduces: bool) -> Any:
    """Return the engine that runs the model and updates the gate. With `reduces` it sums the ranks' gradients."""
    config = {
        "train_micro_batch_size_per_gpu": 1,  # nominal: the loader deals out the global batch, evenly or not
        "gradient_clipping": 0.0,
        "timers": {"throughput": {"enabled": settings.reports}},  # it waits for the device twice a step
        "torch_autocast": settings.torch_autocast.model_dump(),
        **settings.model_dump(include={"steps_per_print", "wall_clock_breakdown"}, exclude_none=True),
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    engine.gradient_average = False  # each rank's loss is its term of the global one, so all gradients are sums
    engine.enable_backward_allreduce = reduces
    return engine
