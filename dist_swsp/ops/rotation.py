"""Complex multiplication. Shapes: M vectors in G runs, D dimensions, H = D // 2 pairs of coordinates."""

import torch
from torch import Tensor

from dist_swsp.ops.backend import operation
from dist_swsp.ops.compiler.formulas import gradient, inline
from dist_swsp.ops.compiler.jit import Array, Pullback, differentiable, empty, kernel, lanes, prange
from dist_swsp.ops.runs import Runs, share


def _product(x: Tensor, y: Tensor, real: Tensor, imag: Tensor) -> tuple[Tensor, Tensor]:
    return x * real - y * imag, x * imag + y * real


product, product_gradient = inline(_product), inline(gradient(_product))


@kernel
def _multiply_into(x: Array, real: Array, imag: Array, run: Array, out: Array) -> None:
    for m in prange(len(x)):
        g = run[m]
        out[m, -1] = x[m, -1]
        for h in range(x.shape[1] // 2):
            out[m, 2 * h], out[m, 2 * h + 1] = product(x[m, 2 * h], x[m, 2 * h + 1], real[g, h], imag[g, h])


@kernel
def _multiply_grad(grad: Array, x: Array, real: Array, imag: Array, starts: Array, lanes: int, *grads: Array) -> None:
    d_x, d_real, d_imag = grads
    for lane in prange(lanes):
        for g in range(*share(starts, lane, lanes)):
            for h in range(real.shape[1]):
                d_real[g, h] = d_imag[g, h] = 0
            for m in range(starts[g], starts[g + 1]):
                d_x[m, -1] = grad[m, -1]
                for h in range(x.shape[1] // 2):
                    i, j = 2 * h, 2 * h + 1
                    found = product_gradient(x[m, i], x[m, j], real[g, h], imag[g, h], grad[m, i], grad[m, j])
                    d_x[m, i], d_x[m, j] = found[0], found[1]
                    d_real[g, h] += found[2]
                    d_imag[g, h] += found[3]


def _multiply(x: Array, real: Array, imag: Array, runs: Runs) -> tuple[Array, Pullback]:
    def pullback(grad: Array) -> tuple[Array, ...]:
        grads = empty(*x.shape), empty(*real.shape), empty(*real.shape)
        _multiply_grad(grad, x, real, imag, runs.starts.numpy(), lanes(), *grads)
        return grads

    _multiply_into(x, real, imag, runs.members.numpy(), out := empty(*x.shape))
    return out, pullback


@operation(differentiable(_multiply))
def multiply(vectors_MD: Tensor, real_GH: Tensor, imag_GH: Tensor, runs: Runs) -> Tensor:
    """Multiply each pair of coordinates, read as a complex number. An odd last coordinate is left as it is."""
    pairs = vectors_MD.shape[1] // 2
    x, y = vectors_MD[:, : 2 * pairs].unflatten(1, (pairs, 2)).unbind(2)
    turned = torch.stack(_product(x, y, runs.spread(real_GH[:, :pairs]), runs.spread(imag_GH[:, :pairs])), dim=2)
    return torch.cat([turned.flatten(1), vectors_MD[:, -1:]], dim=1) if vectors_MD.shape[1] % 2 else turned.flatten(1)
