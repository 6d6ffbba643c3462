"""Times the products and convolutions of well-known models on a real GPU, and prints a line of CSV for each.

Each is captured in a graph, so that the host's time does not count.
"""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

REPEATS = 20
Work = tuple[str, Callable[[], object]]
# Each layer's inputs and outputs.
TRANSFORMER = [(768, 2304), (768, 768), (768, 3072), (3072, 768)]
SMOLLM2 = [(576, 576), (576, 192), (576, 1536), (1536, 576), (576, 49152)]
# The input's channels and side, and the filters' count, side and stride.
RESNET = [(3, 224, 64, 7, 2), (64, 56, 64, 3, 1), (64, 56, 256, 1, 1), (128, 56, 128, 3, 2), (512, 28, 128, 1, 1)]
RESNET += [(256, 14, 256, 3, 1), (256, 14, 1024, 1, 1), (512, 7, 512, 3, 1), (2048, 7, 512, 1, 1)]


def random(dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def products() -> Iterator[Work]:
    for inputs, outputs in [*TRANSFORMER, (768, 50257)]:
        operands = [random(torch.float32, *shape) for shape in [(outputs,), (1, inputs), (inputs, outputs)]]
        yield f"decoding,gpt2 {inputs}x{outputs}", partial(torch.addmm, *operands)
    for inputs, outputs in SMOLLM2:
        operands = [random(torch.bfloat16, *shape) for shape in [(1, inputs), (outputs, inputs)]]
        yield f"decoding,smollm2 {inputs}x{outputs}", partial(nn.functional.linear, *operands)
    for inputs, outputs in TRANSFORMER:
        for dtype, kind in [(torch.float32, "float32"), (torch.bfloat16, "bfloat16")]:
            for tokens in [128, 197, 4096]:
                operands = [random(dtype, *shape) for shape in [(tokens, inputs), (outputs, inputs), (outputs,)]]
                yield f"{kind} products,{tokens}x{inputs}x{outputs}", partial(nn.functional.linear, *operands)
        x, dy = random(torch.bfloat16, 4096, inputs), random(torch.bfloat16, 4096, outputs)
        yield f"bfloat16 products,gradient {inputs}x{outputs}", partial(torch.mm, x.T, dy)


def convolutions() -> Iterator[Work]:
    for channels, side, filters, taps, stride in RESNET:
        for dtype, batch in [(torch.float32, 1), (torch.bfloat16, 32)]:
            x, weights = random(dtype, batch, channels, side, side), random(dtype, filters, channels, taps, taps)
            name = f"{channels}x{side}x{filters} by {taps}/{stride}"
            forward = partial(nn.functional.conv2d, x, weights, None, stride, taps // 2)
            yield f"convolutions of {batch},{name}", forward
            if batch > 1:
                settings = [None, [stride] * 2, [taps // 2] * 2, [1, 1], False, [0, 0], 1, [channels > 3, True, False]]
                backward = partial(torch.ops.aten.convolution_backward, forward(), x, weights, *settings)
                yield f"convolutions' gradients,{name}", backward


def microseconds(work: Callable[[], object]) -> float:
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(REPEATS):
            work()
    times = []
    for _ in range(5):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(float(start.elapsed_time(end)))
    return 1000 * min(times) / REPEATS


def main() -> None:
    for kind in (products, convolutions):
        for name, work in kind():
            print(f"{name},{microseconds(work):.2f}", flush=True)


if __name__ == "__main__":
    main()
