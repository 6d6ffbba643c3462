"""Runs well-known models on the GPU, and compares each with the CPU.

    models.py [NAME...]          all of them by default
    models.py --profile NAME     one warm step with random weights, between cudaProfilerStart and cudaProfilerStop

Published weights come from Hugging Face.
"""

import argparse
import copy
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers as hf
from torch import Tensor, nn

PROMPT = "The history of computing is"
NEW_TOKENS = 8
Inputs = dict[str, Tensor]


def text(length: int, batch: int = 1) -> Inputs:
    return {"input_ids": torch.randint(1000, 20000, (batch, length))}


def images(side: int, batch: int = 1) -> Inputs:
    return {"pixel_values": torch.randn(batch, 3, side, side)}


def infer(model: Any, inputs: Inputs) -> Tensor:
    with torch.no_grad():
        result: Tensor = model(**inputs)[0]
    return result


def generate(model: Any, inputs: Inputs) -> Tensor:
    """The scores of each new token, which part ways if the tokens do."""
    mask = torch.ones_like(inputs["input_ids"])
    output = model.generate(
        **inputs,
        attention_mask=mask,
        max_new_tokens=NEW_TOKENS,
        do_sample=False,
        pad_token_id=0,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return torch.cat(output.logits)


def train(model: Any, inputs: Inputs) -> Tensor:
    """The losses of two steps. The GPU works in bfloat16 where it can."""
    optimizer = torch.optim.SGD(model.train().parameters(), lr=1e-3, momentum=0.9)
    losses = []
    for _ in range(2):
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(**inputs).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses)


def compiled(model: Any, inputs: Inputs) -> Tensor:
    return infer(torch.compile(model) if model.device.type == "cuda" else model, inputs)


def replayed(model: Any, inputs: Inputs) -> Tensor:
    """On the GPU, a graph is captured on zeros and then launched on the inputs."""
    if model.device.type != "cuda":
        return infer(model, inputs)
    fixed = {name: torch.zeros_like(tensor) for name, tensor in inputs.items()}
    infer(model, fixed)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = infer(model, fixed)
    for name, tensor in inputs.items():
        fixed[name].copy_(tensor)
    graph.replay()
    return result


@dataclass
class Case:
    build: Callable[[], Any]
    inputs: Callable[[], Inputs]
    run: Callable[[Any, Inputs], Tensor]
    # The largest difference from the CPU, as a share of the largest result.
    tolerance: float


def published(kind: Any, name: str, **changes: float) -> Callable[[], Any]:
    return lambda: kind.from_pretrained(name, torch_dtype=torch.float32, **changes)


def prompt(name: str) -> Callable[[], Inputs]:
    return lambda: {"input_ids": hf.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt").input_ids}


def with_own_labels(inputs: Inputs) -> Inputs:
    return {**inputs, "labels": inputs["input_ids"]}


def resnet18() -> nn.Module:
    config = hf.ResNetConfig(depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic", num_labels=10)
    model: nn.Module = hf.ResNetForImageClassification(config)
    return model


def small_gpt2() -> nn.Module:
    model: nn.Module = hf.GPT2LMHeadModel(hf.GPT2Config(n_layer=2, n_embd=256, n_head=4, vocab_size=20000))
    return model


GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
FLOAT, TF32, BFLOAT16 = 1e-4, 5e-3, 2e-2
CASES = {
    "gpt2": Case(published(hf.AutoModelForCausalLM, GPT2), prompt(GPT2), generate, FLOAT),
    "smollm2": Case(published(hf.AutoModelForCausalLM, SMOLLM2), prompt(SMOLLM2), generate, FLOAT),
    "bert": Case(published(hf.AutoModel, "google-bert/bert-base-uncased"), lambda: text(64), infer, FLOAT),
    "vit": Case(
        published(hf.AutoModelForImageClassification, "google/vit-base-patch16-224"), lambda: images(224), infer, TF32
    ),
    "resnet50": Case(
        published(hf.AutoModelForImageClassification, "microsoft/resnet-50"), lambda: images(224), infer, TF32
    ),
    "gpt2_training": Case(
        published(hf.AutoModelForCausalLM, GPT2, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0),
        lambda: with_own_labels(text(32)),
        train,
        BFLOAT16,
    ),
    "resnet18_training": Case(resnet18, lambda: {**images(64, 4), "labels": torch.arange(4)}, train, BFLOAT16),
    "compile": Case(small_gpt2, lambda: text(32), compiled, FLOAT),
    "graph": Case(resnet18, lambda: images(64), replayed, TF32),
}

# The steps whose cycles are compared with a real GPU's. They need no download.
STEPS: dict[str, tuple[Callable[[], Any], torch.dtype, Callable[[], Inputs]]] = {
    "gpt2": (lambda: hf.GPT2LMHeadModel(hf.GPT2Config()), torch.float32, lambda: text(1)),
    "bert": (lambda: hf.BertModel(hf.BertConfig()), torch.bfloat16, lambda: text(128)),
    "vit": (lambda: hf.ViTModel(hf.ViTConfig()), torch.bfloat16, lambda: images(224)),
    "resnet50": (lambda: hf.ResNetModel(hf.ResNetConfig()), torch.float32, lambda: images(224)),
}


def on_gpu(inputs: Inputs) -> Inputs:
    return {name: tensor.cuda() for name, tensor in inputs.items()}


def agrees(name: str) -> bool:
    case = CASES[name]
    torch.manual_seed(0)
    model, inputs = case.build().eval(), case.inputs()
    gpu_model = copy.deepcopy(model).cuda()
    expected = case.run(model, inputs)
    start = time.perf_counter()
    found = case.run(gpu_model, on_gpu(inputs)).cpu()
    seconds = time.perf_counter() - start
    error = float((found - expected).abs().max() / expected.abs().max())
    verdict = "agrees" if error <= case.tolerance else "DIFFERS"
    print(f"{name:18} {verdict:8} error {error:.1e} of {case.tolerance:.0e} allowed, {seconds:.1f} s", flush=True)
    return error <= case.tolerance


def profile(name: str) -> None:
    build, dtype, make_inputs = STEPS[name]
    torch.manual_seed(0)
    model = build().eval().to(dtype).cuda()
    inputs = on_gpu(
        {key: value.to(dtype) if value.is_floating_point() else value for key, value in make_inputs().items()}
    )
    infer(model, inputs)
    torch.cuda.synchronize()
    start = time.perf_counter()
    with torch.cuda.profiler.profile():
        infer(model, inputs)
        torch.cuda.synchronize()
    print(f"{name}: the step took {time.perf_counter() - start:.3f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(CASES), metavar="NAME", help=", ".join(CASES))
    parser.add_argument("--profile", choices=STEPS)
    arguments = parser.parse_args()
    if arguments.profile:
        profile(arguments.profile)
    else:
        sys.exit(not all([agrees(name) for name in arguments.names]))


if __name__ == "__main__":
    main()
