"""Loads SmolLM2-135M from its published files, fine-tunes it, and generates before and after."""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from huggingface_hub import snapshot_download
from llama import Cache, Llama
from tokenizers import Tokenizer

import reprise as rp

FILES = ["config.json", "model.safetensors", "tokenizer.json"]


def compare(llama: Llama, folder: Path, tokens: list[int]) -> None:
    """Only this needs PyTorch."""
    import torch
    from transformers import AutoModelForCausalLM

    theirs = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = theirs(torch.tensor([tokens])).logits.detach().numpy()
    with rp.NoGradients():
        found = llama(llama.module.device.tensor([tokens])).numpy()
    print(f"logits differ from those of transformers by at most {abs(found - expected).max():.1e}")
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)


def generate(llama: Llama, prompt: list[int], count: int) -> list[int]:
    """The likeliest token, `count` times. One plan takes every position, the prompt's too."""
    device = llama.module.device
    cache = Cache(llama, len(prompt) + count)
    tokens = device.tensor([prompt + [0] * count])

    @device.record(fixed_body=True)
    def advance() -> None:
        with rp.NoGradients():
            logits = llama(tokens[:, cache.position, None], cache)
        likeliest, given = logits.argmax(), tokens[0, cache.position]
        tokens[0, cache.position] = rp.where(cache.position < len(prompt), given, likeliest)

    for _ in range(len(prompt) + count - 1):
        advance()
    return list(tokens[0].tolist())


def fine_tune(llama: Llama, text: list[int], options: argparse.Namespace) -> None:
    device, weights = llama.module.device, llama.module.parameters()
    optimizer = rp.AdamW(weights, rate=options.rate, clip_norm=1)

    @device.record(autocast=rp.bfloat16 if options.bfloat16 else None)
    def step(batch: dict[str, rp.Tensor]) -> dict[str, rp.Tensor]:
        logits, labels = llama(batch["tokens"]).flatten(0, 1), batch["labels"].flatten()
        loss = rp.cross_entropy(logits, labels)
        optimizer.step(rp.gradients(loss, weights))
        return {"loss": loss, "accuracy": rp.accuracy(logits, labels)}

    random = np.random.default_rng(0)
    windows = np.lib.stride_tricks.sliding_window_view(text, options.length + 1)
    for _ in range(options.steps):
        rows = windows[random.integers(len(windows), size=options.batch)]
        results = step(
            {"tokens": device.tensor(rows[:, :-1]), "labels": device.tensor(rows[:, 1:])}
        )
        print(f"loss {results['loss']:.4f}, accuracy {results['accuracy']:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M", help="a hub's name or a folder"
    )
    parser.add_argument("--text", type=Path, help="a file in UTF-8 (Python's language reference)")
    parser.add_argument("--prompt", default='The "with" statement')
    parser.add_argument("--new-tokens", type=int, default=40)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=128, help="the tokens in a row of a batch")
    parser.add_argument("--rate", type=float, default=1e-4)
    parser.add_argument("--bfloat16", action="store_true", help="fine-tune in mixed precision")
    parser.add_argument("--compare", action="store_true", help="check the logits with transformers")
    options = parser.parse_args()
    if min(options.batch, options.length, options.new_tokens) < 1:
        parser.error("--batch, --length and --new-tokens must be at least 1")

    folder = Path(options.model)
    if not folder.is_dir():
        folder = Path(snapshot_download(options.model, allow_patterns=FILES))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    text = options.text.read_text("utf-8-sig") if options.text else "\n\n".join(topics.values())
    prompt, tokens = tokenizer.encode(options.prompt).ids, tokenizer.encode(text).ids
    if not prompt or len(tokens) <= options.length:
        parser.error(f"the prompt needs a token, and the text more than {options.length}")

    llama = Llama(rp.Device.open("auto"), folder)
    if options.compare:
        compare(llama, folder, prompt)
    print("before:", tokenizer.decode(generate(llama, prompt, options.new_tokens)))
    fine_tune(llama, tokens, options)
    print("after:", tokenizer.decode(generate(llama, prompt, options.new_tokens)))


if __name__ == "__main__":
    main()
