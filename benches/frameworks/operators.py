"""Runs the samples of PyTorch's own operator database on the GPU, in float32 and bfloat16, beside the CPU.

    operators.py [--samples N] [NAME...]

It prints each operator that has a sample which differs or fails, and then the share that agree. Operators for FFTs,
sparse tensors and solvers are left out, as are those whose results are random or left unset.
"""

import argparse
import itertools
import re
import warnings
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten

LEFT_OUT = re.compile(
    r"fft|stft|sparse|^linalg\.(?!cross|diagonal|multi_dot|solve_triangular|vander|vecdot|vector_norm)"
    r"|cholesky|^lu|qr|svd|pca|pinv|logdet|triangular_solve|^norm\.nuc|empty|rand(?!_)|rand_|dropout|rrelu|fractional_max|jiterator"
    r"|^(normal|bernoulli|multinomial|uniform|cauchy|exponential|geometric|log_normal)\b|attention_(forward|backward)$"
)
# The largest difference from the CPU, as a share of the largest result or of 1.
TOLERANCES = {torch.float32: 2e-4, torch.bfloat16: 4e-2}


def on_cpu(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    return "cpu" if isinstance(value, str) and value.startswith("cuda") else value


def is_close(found: Any, expected: Any, tolerance: float) -> bool:
    if not isinstance(found, torch.Tensor):
        return bool(found == expected or found != found and expected != expected)
    found = found.cpu()
    if found.numel() == 0 or expected.numel() == 0:
        # The CPU leaves some by-products empty that the GPU fills in.
        return bool(expected.numel() == 0)
    if not (found.is_floating_point() or found.is_complex()):
        return bool(torch.equal(found, expected))
    found, expected = found.to(torch.complex128), expected.to(torch.complex128)
    largest = max(1, float(expected.abs().nan_to_num(0, 0, 0).max()))
    return bool(found.shape == expected.shape and torch.allclose(found, expected, 0, tolerance * largest, True))


def try_sample(operator: Any, sample: Any, tolerance: float) -> str | None:
    """What is wrong with it: nothing if that is empty. None if it is random, or the CPU cannot run it."""
    if sample.kwargs.get("dropout_p"):
        return None
    try:
        arguments = torch.utils._pytree.tree_map(on_cpu, ((sample.input, *sample.args), sample.kwargs))
        expected, _ = tree_flatten(operator(*arguments[0], **arguments[1]))
    except (RuntimeError, TypeError, NotImplementedError):
        return None
    try:
        found, _ = tree_flatten(operator(sample.input, *sample.args, **sample.kwargs))
        return "" if all(is_close(*pair, tolerance) for pair in zip(found, expected, strict=True)) else "differs"
    except RuntimeError as error:
        return str(error).splitlines()[0][:100]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--samples", type=int, metavar="N", help="the most for each operator and type")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    tried = agreeing = 0
    for operator, (dtype, tolerance) in itertools.product(op_db, TOLERANCES.items()):
        name = operator.full_name
        is_wanted = name in arguments.names if arguments.names else not LEFT_OUT.search(name)
        if not is_wanted or dtype not in operator.supported_dtypes("cuda"):
            continue
        torch.manual_seed(0)
        samples = itertools.islice(operator.sample_inputs("cuda", dtype), arguments.samples)
        outcomes = [outcome for sample in samples if (outcome := try_sample(operator, sample, tolerance)) is not None]
        problems = [outcome for outcome in outcomes if outcome]
        tried += len(outcomes)
        agreeing += len(outcomes) - len(problems)
        if problems:
            print(f"{name}, {dtype}: {len(problems)} of {len(outcomes)}: {problems[0]}", flush=True)
    print(f"{agreeing} of {tried} samples agree: {agreeing / tried:.2%}")


if __name__ == "__main__":
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        main()
