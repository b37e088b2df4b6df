"""Records a whole step as one CUDA graph. Launching its kernels one by one takes longer than running them."""

import copy
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace

import torch
from torch import Tensor

from dist_swsp.core.batch import Batch

type Action[T] = Callable[[], T]
WARM_UPS = 3  # libraries set themselves up, and torch.compile tunes its kernels, in the first few


class CaptureError(RuntimeError):
    """Recording failed. Nothing ran meanwhile, so no other rank is left waiting for this one."""


def capture[T](action: Action[T], warm_up: Action[None]) -> tuple[Action[None], T]:
    """Record the action's GPU work without doing it. Return a function that replays it, and its result."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):  # a capture that fails does not itself go back to the usual stream
            for _ in range(WARM_UPS):
                warm_up()
            try:
                with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                    result = action()
            except RuntimeError as error:
                raise CaptureError(str(error)) from error
    finally:
        torch.cuda.current_stream().wait_stream(stream)
    return graph.replay, result


class Recording[T]:
    """A recorded step, for batches shaped like the first. The step must not read values on the host."""

    def __init__(self, step: Callable[[Batch], T], warm_up: Callable[[Batch], None], first: Batch) -> None:
        batch, self.noise_key = copy.deepcopy(first), first.positions.new_zeros(())
        self.inputs = _tensors(batch)
        batch = replace(batch, noise_key=self.noise_key)
        self.replay, self.result = capture(lambda: step(batch), lambda: warm_up(batch))

    def __call__(self, batch: Batch) -> T:
        for kept, values in zip(self.inputs, _tensors(batch), strict=True):
            kept.copy_(values)
        self.noise_key.fill_(batch.noise_key)
        self.replay()
        return self.result


def _tensors(value: object) -> list[Tensor]:
    """List every tensor in a batch or in one of its parts."""
    if is_dataclass(value):
        value = tuple(getattr(value, field.name) for field in fields(value))
    if isinstance(value, tuple):
        return [tensor for part in value for tensor in _tensors(part)]
    return [value] if isinstance(value, Tensor) else []
