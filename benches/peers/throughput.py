"""Throughput of one peer on the operations that the harness names: throughput.py PEER NAME...

Each peer tries several ways to write an operation, and its fastest counts. All run in f32, on CUDA
where there is one. Distances come from a matrix product where that is faster, though it is less accurate.
"""

import math
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from measure import best_seconds, emit

Work = Callable[[], object]
ROOT3 = math.sqrt(3)


def operands(kind: str, sizes: list[int]) -> list[Any]:
    if kind == "update":
        return [np.ones(sizes, np.float32) for _ in range(3)]
    rows, sources, dims, columns = sizes
    normal = np.random.default_rng(0).standard_normal
    arrays = normal((rows, dims)) / dims**0.5, normal((sources, dims)) / dims**0.5, normal((sources, columns))
    return [array.astype(np.float32) for array in arrays]


def torch_ways(kind: str, arrays: list[Any]) -> Iterator[Work]:
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    a, b, v = (torch.as_tensor(array, device=device) for array in arrays)

    def product(chunk: int) -> object:
        out, squares = torch.zeros(len(a), v.shape[1], device=device), 3 * a.square().sum(1, keepdim=True)
        for part, weights in zip(b.split(chunk), v.split(chunk), strict=True):
            r = torch.addmm(squares, a, part.T, alpha=-6).add_(3 * part.square().sum(1)).clamp_(min=0).sqrt_()
            decay = r.neg().exp_()
            out.addmm_(decay.addcmul_(decay, r), weights)
        return out.cpu()

    def features(chunk: int) -> object:
        return torch.cat([torch.addmm(v[:, 0], part, b.T).cos_() @ v for part in a.split(chunk)])[0].cpu()

    def update() -> object:
        v.sub_(b).mul_(0.99)
        return a.add_(b.mul_(0.999))[0].cpu()

    chunks = (8192, 32768) if device == "cuda" else (128, 512, 2048)
    if kind == "update":
        yield update
    else:
        yield from (partial(product if kind == "product" else features, chunk) for chunk in chunks)


def jax_ways(kind: str, arrays: list[Any]) -> Iterator[Work]:
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_default_matmul_precision", "highest")
    state = [jnp.asarray(array) for array in arrays]

    def product(chunk: int, direct: bool, a: Any, b: Any, v: Any) -> Any:
        def add(total: Any, part: Any) -> Any:
            if direct:
                squared = sum((a[:, k, None] - part[0][None, :, k]) ** 2 for k in range(a.shape[1]))
            else:
                squared = jnp.maximum((a * a).sum(1)[:, None] + (part[0] ** 2).sum(1) - 2 * a @ part[0].T, 0)
            r = ROOT3 * jnp.sqrt(squared)
            return total + ((1 + r) * jnp.exp(-r)) @ part[1], None

        parts = b.reshape(-1, chunk, b.shape[1]), v.reshape(-1, chunk, v.shape[1])
        return jax.lax.scan(add, jnp.zeros((len(a), v.shape[1])), parts)[0]

    def features(chunk: int, a: Any, b: Any, v: Any) -> Any:
        return jax.lax.map(lambda part: jnp.cos(part @ b.T + v[:, 0]) @ v, a.reshape(-1, chunk, a.shape[1]))

    def run(compiled: Any) -> object:
        return compiled(*state).block_until_ready()

    step = jax.jit(lambda a, b, v: [a + 0.999 * b, 0.999 * b, 0.99 * (v - b)], donate_argnums=(0, 1, 2))

    def update() -> None:
        state[:] = jax.block_until_ready(step(*state))

    if kind == "update":
        yield update
        return
    length = len(state[1 if kind == "product" else 0])
    for chunk in {math.gcd(length, size) for size in (500, 2000, 20_000)}:
        if kind == "features":
            yield partial(run, jax.jit(partial(features, chunk)))
        else:
            yield from (
                partial(run, jax.jit(partial(product, chunk, direct))) for direct in {False, state[0].shape[1] < 30}
            )


def keops_ways(kind: str, arrays: list[Any]) -> Iterator[Work]:
    import torch
    from pykeops.torch import LazyTensor

    a, b, v = (torch.as_tensor(array, device="cuda" if torch.cuda.is_available() else "cpu") for array in arrays)
    if kind == "product":
        r = ROOT3 * LazyTensor(a[:, None]).sqdist(LazyTensor(b[None])).sqrt()
        yield lambda: (((1 + r) * (-r).exp()) @ v).cpu()
    elif kind == "features":
        phase = (LazyTensor(a[:, None]) | LazyTensor(b[None])) + LazyTensor(v[None, :, :1].contiguous())
        yield lambda: (phase.cos() @ v)[0].cpu()


def cuda_peak() -> None:
    import torch

    if torch.cuda.is_available():
        square = torch.ones(16384, 16384, device="cuda")
        emit(name="peak bytes", rate=8 * 16384**2 / best_seconds(lambda: square.add_(1)[0, 0].cpu()))


def main(peer: str, *names: str) -> None:
    ways = {"torch": torch_ways, "jax": jax_ways, "keops": keops_ways}[peer]
    for name in names:
        kind, sizes = name.split()[0], [int(size) for size in re.findall(r"\d+", name)]
        if kind in {"product", "features", "update"}:
            times = [best_seconds(work) for work in ways(kind, operands(kind, sizes))]
            if times:
                emit(name=name, rate=sizes[0] * sizes[1] * (24 if kind == "update" else 1) / min(times))
    if peer == "torch":
        cuda_peak()


if __name__ == "__main__":
    main(*sys.argv[1:])
