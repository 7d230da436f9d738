"""Unchanged models of transformers and timm, and two in plain PyTorch, on random data.

On the CPU a batch has two examples, a text has 16 tokens, and a text model has one layer.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Task(NamedTuple):
    """A model and a batch on one device. Each tensor of the batch has a row for each example."""

    model: nn.Module
    batch: dict[str, Tensor]
    loss_of: Callable[..., Tensor]
    """Takes the model, and the tensors of a batch by name."""

    def loss(self) -> Tensor:
        return self.loss_of(self.model, **self.batch)


def own_loss(model: nn.Module, **batch: Tensor) -> Tensor:
    """The loss that a model of transformers computes itself."""
    return model(**batch).loss


def _batch(size: int, device: str) -> int:
    return 2 if device == "cpu" else size


def _depth(layers: int, device: str) -> int:
    return 1 if device == "cpu" else layers


def _tokens(vocabulary: int, batch: int, length: int, device: str) -> Tensor:
    shape = (2, 16) if device == "cpu" else (batch, length)
    # The lowest numbers are special tokens.
    return torch.randint(3, vocabulary, shape, device=device)


def _images(batch: int, side: int, device: str) -> Tensor:
    pixels = torch.randn(_batch(batch, device), 3, side, side, device=device)
    return pixels.contiguous(memory_format=torch.channels_last)


def _text_task(model: Any, device: str, **inputs: Tensor) -> Task:
    return Task(model.to(device).train(), inputs, own_loss)


def _llama(device: str) -> Task:
    import transformers

    config = transformers.LlamaConfig(
        num_hidden_layers=_depth(8, device),
        hidden_size=1024,
        intermediate_size=2816,
        num_attention_heads=16,
        num_key_value_heads=4,
        vocab_size=32000,
        use_cache=False,
    )
    text = _tokens(config.vocab_size, 4, 2048, device)
    return _text_task(transformers.LlamaForCausalLM(config), device, input_ids=text, labels=text)


def _bert(device: str) -> Task:
    import transformers

    config = transformers.BertConfig(num_hidden_layers=_depth(12, device))
    text = _tokens(30000, 16, 384, device)
    rows, longest = text.shape
    lengths = torch.linspace(longest / 3, longest, rows, device=device)
    is_token = lengths.unsqueeze(1) > torch.arange(longest, device=device)
    return _text_task(
        transformers.BertForSequenceClassification(config),
        device,
        input_ids=text,
        attention_mask=is_token.long(),
        labels=torch.randint(2, (rows,), device=device),
    )


def _t5(device: str) -> Task:
    import transformers

    config = transformers.T5Config(
        num_layers=_depth(4, device), use_cache=False, decoder_start_token_id=0
    )
    source, target = (_tokens(32000, 16, length, device) for length in (256, 128))
    model = transformers.T5ForConditionalGeneration(config)
    return _text_task(model, device, input_ids=source, labels=target)


def _loss_by(criterion: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda model, x, y: criterion(model(x), y)


def _timm(name: str, batch: int, device: str) -> Task:
    import timm

    model = timm.create_model(name).to(device, memory_format=torch.channels_last)
    images = _images(batch, 224, device)
    classes = torch.randint(model.num_classes, images.shape[:1], device=device)
    return Task(model, {"x": images, "y": classes}, _loss_by(functional.cross_entropy))


def _activated_convolution(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1)]


class _ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)
        self.branch = nn.Sequential(
            *_activated_convolution(inputs, outputs), *_activated_convolution(outputs, outputs)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut(x) + self.branch(x)


class UNet(nn.Module):
    """A denoiser without attention. Each width after the first halves the side."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()

        def stage(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(_ResidualBlock(inputs, outputs), _ResidualBlock(outputs, outputs))

        upper = widths[:-1]
        self.stem = nn.Conv2d(3, widths[0], 3, padding=1)
        self.encoder = nn.ModuleList(map(stage, (widths[0], *upper), widths))
        self.shrinks = nn.ModuleList(nn.Conv2d(n, n, 3, stride=2, padding=1) for n in upper)
        self.decoder = nn.ModuleList(stage(n + widths[i + 1], n) for i, n in enumerate(upper))
        self.head = nn.Sequential(*_activated_convolution(widths[0], 3))

    def forward(self, images: Tensor) -> Tensor:
        levels = [self.encoder[0](self.stem(images))]
        for shrink, stage in zip(self.shrinks, self.encoder[1:], strict=True):
            levels.append(stage(shrink(levels[-1])))
        x = levels.pop()
        for stage in reversed(self.decoder):
            x = stage(torch.cat([levels.pop(), functional.interpolate(x, scale_factor=2)], dim=1))
        return self.head(x)


def _unet(device: str) -> Task:
    model = UNet([128, 256, 256]).to(device, memory_format=torch.channels_last)
    side = 8 if device == "cpu" else 64
    noisy, noise = _images(32, side, device), _images(32, side, device)
    return Task(model, {"x": noisy, "y": noise}, _loss_by(functional.mse_loss))


class _Recommender(nn.Module):
    """A perceptron over the fields' embeddings and the dot product of each pair of them."""

    def __init__(self, *, fields: int, rows: int, width: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(rows, width) for _ in range(fields))
        self.pairs = nn.Buffer(torch.triu_indices(fields, fields, offset=1))
        self.perceptron = nn.Sequential(
            *(nn.Linear(fields * width + self.pairs.shape[1], 512), nn.ReLU()),
            *(nn.Linear(512, 256), nn.ReLU()),
            nn.Linear(256, 1),
        )

    def forward(self, ids: Tensor) -> Tensor:
        found = [table(ids[:, field]) for field, table in enumerate(self.tables)]
        vectors = torch.stack(found, dim=1)
        products = (vectors @ vectors.mT)[:, self.pairs[0], self.pairs[1]] / vectors.shape[-1]
        return self.perceptron(torch.cat([vectors.flatten(1), products], dim=1))[:, 0]


def _recommender(device: str) -> Task:
    model = _Recommender(fields=16, rows=20000, width=64).to(device)
    ids = _tokens(20000, 4096, 16, device)
    clicked = torch.randint(2, ids.shape[:1], device=device, dtype=torch.float32)
    criterion = functional.binary_cross_entropy_with_logits
    return Task(model, {"x": ids, "y": clicked}, _loss_by(criterion))


TASKS: dict[str, Callable[[str], Task]] = {
    "llama": _llama,
    "bert": _bert,
    "t5": _t5,
    "vit": functools.partial(_timm, "vit_base_patch16_224", 64),
    "swin": functools.partial(_timm, "swin_tiny_patch4_window7_224", 64),
    "timm-resnet50": functools.partial(_timm, "resnet50", 128),
    "convnext": functools.partial(_timm, "convnext_tiny", 64),
    "efficientnet": functools.partial(_timm, "efficientnet_b0", 64),
    "unet": _unet,
    "recommender": _recommender,
}
