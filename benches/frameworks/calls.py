"""Random calls of cuBLAS, cuBLASLt and cuDNN through PyTorch, each beside the CPU's result in double precision.

    calls.py [COUNT [SEED]]

It prints each call that is further off than its type's rounding allows, and then fails.
"""

import random
import sys
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

FLOATS = [torch.float32, torch.float32, torch.bfloat16, torch.float16, torch.float64]
ALL_TYPES = [*FLOATS, torch.complex64, torch.complex128]
# A call's description, its function and its inputs.
Call = tuple[str, Callable[..., Tensor], Sequence[Tensor]]


def size(rng: random.Random) -> int:
    kind = rng.choice(["tiny", "odd", "aligned", "aligned"])
    if kind == "tiny":
        return rng.randint(1, 9)
    return rng.randint(10, 300) if kind == "odd" else 8 * rng.randint(2, 48)


def matrix(rng: random.Random, dtype: torch.dtype, *shape: int) -> Tensor:
    """One that is transposed in memory half of the time."""
    if rng.random() < 0.5:
        return torch.randn(shape, dtype=dtype)
    return torch.randn(*shape[:-2], shape[-1], shape[-2], dtype=dtype).mT


def product(rng: random.Random) -> Call:
    dtype = rng.choice(ALL_TYPES)
    m, n, k = size(rng), size(rng), size(rng) * rng.choice([1, 1, 1, 12])
    alpha, beta = rng.choice([1, 0.5]), rng.choice([0, 1, -2])
    inputs = [matrix(rng, dtype, *shape) for shape in [(m, n), (m, k), (k, n)]]
    return "addmm", lambda c, a, b: torch.addmm(c, a, b, alpha=alpha, beta=beta), inputs


def batch(rng: random.Random) -> Call:
    dtype = rng.choice(ALL_TYPES)
    count, m, n, k = rng.randint(2, 5), size(rng), size(rng), size(rng)
    inputs = [matrix(rng, dtype, count, m, k), matrix(rng, dtype, count, k, n)]
    return "bmm", lambda a, b: torch.bmm(a.conj(), b), inputs


def linear(rng: random.Random) -> Call:
    dtype = rng.choice(FLOATS)
    m, n, k = size(rng), size(rng), size(rng)
    inputs = [torch.randn(n, dtype=dtype), matrix(rng, dtype, m, k) / k**0.5, matrix(rng, dtype, k, n)]
    if rng.random() < 0.5:
        return "linear", torch.addmm, inputs
    return "linear and relu", torch._addmm_activation, inputs


def vectors(rng: random.Random) -> Call:
    dtype = rng.choice(ALL_TYPES)
    m, k = size(rng), size(rng) * rng.choice([1, 40])
    if rng.random() < 0.5:
        return "mv", torch.mv, [matrix(rng, dtype, m, k), torch.randn(k, dtype=dtype)]
    inputs = [torch.rand(k, dtype=dtype), torch.rand(k, dtype=dtype)]
    return "vdot", torch.vdot, inputs


def solve(rng: random.Random) -> Call:
    dtype = rng.choice([torch.float32, torch.float64, torch.complex64])
    count, n, m = rng.choice([1, 3]), size(rng), size(rng)
    upper, left, unit = (rng.random() < 0.5 for _ in range(3))
    triangle = matrix(rng, dtype, count, n, n) / (2 * n) + torch.eye(n) * 2
    inputs = [triangle, matrix(rng, dtype, count, *((n, m) if left else (m, n)))]
    return (
        f"solve, upper {upper}, left {left}, unit {unit}",
        lambda a, b: torch.linalg.solve_triangular(a, b, upper=upper, left=left, unitriangular=unit),
        inputs,
    )


def image(rng: random.Random, dtype: torch.dtype, shape: Sequence[int]) -> Tensor:
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(len(shape))
    tensor = torch.randn(shape, dtype=dtype)
    return tensor.contiguous(memory_format=layout) if layout and rng.random() < 0.5 else tensor


def with_gradients(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Its result and its inputs' gradients, each scaled to about 1, in one vector."""

    def run(*inputs: Tensor) -> Tensor:
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        result = function(*leaves)
        weights = (torch.arange(result.numel()) * 7 % 9 - 4).reshape(result.shape).to(result)
        parts = [result.detach(), *torch.autograd.grad(result, leaves, weights)]
        return torch.cat([part.flatten().double() / (1 + part.abs().max().double()) for part in parts])

    return run


def convolution(rng: random.Random) -> Call:
    dtype = rng.choice(FLOATS)
    dimensions, groups = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 1, 1, 2, 4])
    taps, stride, dilation, padding = rng.choice([1, 2, 3, 3]), rng.randint(1, 2), rng.randint(1, 2), rng.randint(0, 2)
    channels, filters = rng.choice([3, 16, 40, 64, 128]), rng.choice([1, 5, 24, 64, 64])
    space = [rng.randint(5, 36 // dimensions) for _ in range(dimensions)]
    x = image(rng, dtype, [rng.randint(1, 3), groups * channels, *space])
    weights = image(rng, dtype, [groups * filters, channels, *[taps] * dimensions])
    function = getattr(nn.functional, f"conv{dimensions}d")
    return (
        f"convolution, stride {stride}, padding {padding}, dilation {dilation}",
        with_gradients(lambda x, w: function(x, w, None, stride, padding, dilation, groups)),
        [x, weights],
    )


def batch_norm(rng: random.Random) -> Call:
    channels, trains = size(rng), rng.random() < 0.7
    shape = [rng.randint(2, 5), channels, *(rng.randint(2, 14) for _ in range(rng.randint(1, 3)))]
    inputs = [image(rng, torch.float32, shape) + 3, torch.randn(channels), torch.randn(channels)]

    def run(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        mean, variance = torch.ones_like(scale), torch.full_like(scale, 2)
        y = nn.functional.batch_norm(x, mean, variance, scale, bias, trains)
        return torch.cat([y.flatten(), mean, variance])

    return f"batch norm, training {trains}", with_gradients(run), inputs


def tolerance(dtype: torch.dtype, allows_tf32: bool) -> float:
    if dtype in (torch.float64, torch.complex128):
        return 1e-13
    if dtype in (torch.float32, torch.complex64):
        return 2e-3 if allows_tf32 else 1e-5
    return 2 * float(torch.finfo(dtype).eps)


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    first = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    kinds = [product, product, batch, linear, vectors, solve, convolution, convolution, convolution, batch_norm]
    wrong = 0
    for seed in range(first, first + count):
        rng = random.Random(seed)
        torch.manual_seed(seed)
        allows_tf32 = rng.random() < 0.5
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allows_tf32
        name, function, inputs = kinds[seed % len(kinds)](rng)
        exact_type = torch.promote_types(inputs[0].dtype, torch.float64)
        exact = function(*(tensor.to(exact_type) for tensor in inputs))
        found = function(*(tensor.cuda() for tensor in inputs)).cpu()
        error = float((found - exact).abs().max() / exact.abs().max().clamp(min=1))
        if not error <= tolerance(inputs[0].dtype, allows_tf32):
            wrong += 1
            layouts = [(tuple(tensor.shape), tensor.stride()) for tensor in inputs]
            print(
                f"seed {seed}: {name}, {inputs[0].dtype}, TF32 {allows_tf32}, {layouts}: error {error:.1e}", flush=True
            )
    print(f"{count - wrong} of {count} calls agree")
    sys.exit(wrong > 0)


if __name__ == "__main__":
    main()
