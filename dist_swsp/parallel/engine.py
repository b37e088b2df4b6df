"""Starts DeepSpeed's process groups and its engine. Its private names, and torch's, appear only here."""

import atexit
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from datetime import timedelta
from typing import Any

import torch
from torch import distributed, nn
from torch.distributed import distributed_c10d as c10d

from dist_swsp.config.engine import EngineSettings
from dist_swsp.core.errors import UserError
from dist_swsp.parallel.group import Group
from dist_swsp.parallel.interrupts import Interrupts
from dist_swsp.parallel.watchdog import Watchdog

with redirect_stdout(sys.stderr):  # its loggers keep the stream that they find, and standard output is for results
    import deepspeed
    from deepspeed.utils import groups

START_UP = timedelta(minutes=2)  # ranks get at least this long to start, whatever the timeout
SETTLING = 0.2  # seconds
NCCL_MARGIN = timedelta(seconds=30)  # torch aborts the process when NCCL times out, so our watchdog must come first
THREADS = torch.get_num_threads()  # before they are shared


def connect(timeout: float, interrupts: Interrupts) -> Group:
    """Connect the ranks that the environment describes, or one rank. No collective waits longer than `timeout`."""
    deepspeed.ops.__compatible_ops__ = {}  # else a CPU start compiles a shared-memory op, for over a minute
    limit = timedelta(seconds=timeout)
    # DeepSpeed gives its subgroups no timeout of their own.
    c10d.default_pg_timeout, c10d.default_pg_nccl_timeout = limit, limit + NCCL_MARGIN
    accelerator, launched = deepspeed.get_accelerator(), "WORLD_SIZE" in os.environ
    device = torch.device(accelerator.device_name(int(os.environ.setdefault("LOCAL_RANK", "0"))))
    if device.type != "cpu":
        if device.index >= (count := accelerator.device_count()):
            raise UserError(f"Each rank needs its own GPU, but {socket.gethostname()} has only {count}.")
        accelerator.set_device(device.index)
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
    distributed.set_timeout(limit if device.type == "cpu" else limit + NCCL_MARGIN)
    if size > 1:
        _share_threads(group)
        atexit.unregister(_settle)
        atexit.register(_settle)
    return group


def watched(group: Group, script: bool) -> AbstractContextManager[None]:
    """Return a context in which a dead or stalled rank ends this process. All ranks must enter it together."""
    if group.size == 1 or threading.current_thread() is not threading.main_thread():
        return nullcontext()
    return Watchdog(group, distributed.new_group(backend="gloo"), script).watching()


def _share_threads(group: Group) -> None:
    """Divide the threads among the ranks that run on the same cores, unless OMP_NUM_THREADS sets their number."""
    cores = socket.gethostname(), os.sched_getaffinity(0) if sys.platform == "linux" else None
    sharing = group.each(lambda: cores).count(cores)
    if "OMP_NUM_THREADS" not in os.environ:  # threads that compete for cores collapse the rate
        torch.set_num_threads(max(1, THREADS // sharing))


def _settle() -> None:
    """Let gloo's threads release their last tensors. One that does so while Python shuts down aborts the process."""
    time.sleep(SETTLING)


def available_memory(device: torch.device) -> int:
    """Return the free bytes on a GPU, or on the host within its container's limit."""
    if device.type == "cuda":  # without pynvml, DeepSpeed overlooks other processes and CUDA's own memory
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return deepspeed.get_accelerator().available_memory(device.index)


def initialize(model: nn.Module, optimizer: torch.optim.Optimizer, settings: EngineSettings) -> Any:
    """Return the engine that runs the model and updates the gate."""
    config = {
        "train_micro_batch_size_per_gpu": 1,  # nominal: the loader deals out the global batch, evenly or not
        "gradient_clipping": 0.0,
        "timers": {"throughput": {"enabled": settings.reports}},  # it waits for the device twice a step
        "torch_autocast": settings.torch_autocast.model_dump(),
        **settings.model_dump(include={"steps_per_print", "wall_clock_breakdown"}, exclude_none=True),
    }
    with nullcontext() if torch.cuda.is_available() else _without("triton"):
        engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    engine.enable_backward_allreduce = False  # the gate's gradients travel with the loss, in one sum
    return engine


@contextmanager
def _without(module: str) -> Iterator[None]:
    """Make a module that is not yet imported seem missing. DeepSpeed imports some that are slow and of no use here."""
    modules: dict[str, Any] = sys.modules
    hidden = modules.setdefault(module, None) is None
    try:
        yield
    finally:
        if hidden:
            del modules[module]
