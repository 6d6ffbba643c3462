"""Has llama.cpp continue a text with SmolLM2-135M in f16, on the GPU and on the CPU, and compares the two.

The prompt is long enough for llama.cpp to give its products to cuBLAS.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import torch
import transformers as hf
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = (
    "Computers began as machines for arithmetic, which filled whole rooms and were programmed by moving cables."
    " Over the following decades they became smaller, faster and cheaper. Today, the most common kind is"
)
NEW_TOKENS = 24


def interleave_halves(weights: torch.Tensor, heads: int) -> torch.Tensor:
    """llama.cpp rotates neighbouring features of a head, where Hugging Face pairs its two halves."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).transpose(1, 2).reshape(weights.shape)


def add_vocabulary(writer: gguf.GGUFWriter) -> None:
    tokenizer = json.loads(Path(hf_hub_download(MODEL, "tokenizer.json")).read_text())
    numbers = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(numbers, key=numbers.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_add_bos_token(False)


def write_model(path: Path) -> None:
    model = hf.AutoModelForCausalLM.from_pretrained(MODEL).float()
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_theta)
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(config.eos_token_id)
    add_vocabulary(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    rotated_heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, parameter in model.named_parameters():
        weights = parameter.detach()
        if heads := rotated_heads.get(name.split(".")[-2]):
            weights = interleave_halves(weights, heads)
        stored = weights.half() if weights.ndim == 2 else weights
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def continuation(model: Path, uses_gpu: bool) -> str:
    program = Path(sys.executable).with_name("llama-simple")
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "0" if uses_gpu else ""}
    # A fused kernel of this build writes over the input that its other blocks read, which `--check race` reports.
    environment["GGML_CUDA_DISABLE_FUSION"] = "1"
    command = [str(program), "-m", str(model), "-n", str(NEW_TOKENS), PROMPT]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    if finished.returncode != 0 or ("CUDA0" in finished.stderr) != uses_gpu:
        sys.exit(finished.stderr)
    return finished.stdout.removeprefix(PROMPT).strip()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.gguf")
        write_model(model)
        on_gpu, on_cpu = continuation(model, True), continuation(model, False)
    print(f"GPU: {on_gpu!r}\nCPU: {on_cpu!r}")
    sys.exit(on_gpu != on_cpu)


if __name__ == "__main__":
    main()
