"""Runs published models in Reprise, from their files as they are, and in their own libraries.

The error is the largest difference of any logit, over the largest logit.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import timm
import torch
from comparison import Finding, Reprise, make_parser, report
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import GPT2LMHeadModel

GPT2 = "openai-community/gpt2"
RESNET18 = "timm/resnet18.a1_in1k"
TOLERANCE = 1e-4


def judge(
    reprise: Reprise, name: str, repository: str, inputs: Tensor, expected: Tensor
) -> Finding:
    """Compares Reprise's logits for `inputs` with the `expected` ones."""
    weights = hf_hub_download(repository, "model.safetensors")
    with tempfile.TemporaryDirectory(prefix="reprise-parity-") as temporary:
        folder = Path(temporary)
        save_file({"inputs": inputs}, folder / "inputs.safetensors")
        reprise.run("infer", name, weights, folder)
        actual = load_file(folder / "logits.safetensors")["logits"].view_as(expected)
        error = (actual - expected).abs().max() / expected.abs().max()
    remark = f"{repository}, inputs {list(inputs.shape)}"
    return Finding(name, "logits", error.item(), TOLERANCE, remark)


def compare(reprise: Reprise) -> Iterator[Finding]:
    """Yields the finding of each model. The other libraries run on the CPU."""
    torch.manual_seed(0)
    gpt2 = GPT2LMHeadModel.from_pretrained(GPT2, dtype=torch.float32).eval()
    ids = torch.randint(gpt2.config.vocab_size, (2, 100))
    yield judge(reprise, "gpt2", GPT2, ids, gpt2(ids).logits)

    resnet18 = timm.create_model(f"hf-hub:{RESNET18}", pretrained=True).eval()
    # Smooth blotches, unlike white noise, excite the later layers as a photograph does.
    images = torch.nn.functional.interpolate(torch.randn(4, 3, 14, 14), 224, mode="bicubic")
    yield judge(reprise, "resnet18", RESNET18, images, resnet18(images))


def main() -> None:
    """Runs the command line."""
    options = make_parser("pretrained", __doc__).parse_args()
    with torch.no_grad():
        report(compare(Reprise(options.program, options.device)))


if __name__ == "__main__":
    main()
