"""The training tasks of models/workloads.cpp in PyTorch, with the same names for their tensors."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

import torch
from library_workloads import UNet
from torch import Tensor, nn
from torch.nn import functional


class GptBlock(nn.Module):
    """Causal self-attention and a perceptron, each after a layer norm."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1 = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.norm2 = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.norm1(x)).chunk(3, dim=-1)
        by_head = [part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts]
        attended = functional.scaled_dot_product_attention(*by_head, is_causal=True)
        y = x + self.out(attended.transpose(1, 2).flatten(2))
        return y + self.down(functional.gelu(self.up(self.norm2(y)), approximate="tanh"))


class Gpt(nn.Module):
    """GPT-2's architecture without dropout, for sequences of exactly `length` tokens."""

    def __init__(self, *, vocabulary: int, length: int, width: int, heads: int, depth: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.places = nn.Embedding(length, width)
        nn.init.normal_(self.tokens.weight, std=0.02)
        nn.init.normal_(self.places.weight, std=0.02)
        self.blocks = nn.Sequential(*[GptBlock(width, heads) for _ in range(depth)])
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary, bias=False, device="meta")
        self.head.weight = self.tokens.weight

    def forward(self, ids: Tensor) -> Tensor:
        features = self.blocks(self.tokens(ids) + self.places.weight)
        return self.head(self.norm(features)).flatten(0, 1)


class LlamaBlock(nn.Module):
    """Attention with rotary positions and shared key heads, and a gated perceptron."""

    def __init__(self, width: int, inner_width: int, key_width: int) -> None:
        super().__init__()
        self.norm1 = nn.RMSNorm(width, 1e-6)
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, key_width, bias=False)
        self.value = nn.Linear(width, key_width, bias=False)
        self.out = nn.Linear(width, width, bias=False)
        self.norm2 = nn.RMSNorm(width, 1e-6)
        self.gate = nn.Linear(width, inner_width, bias=False)
        self.up = nn.Linear(width, inner_width, bias=False)
        self.down = nn.Linear(inner_width, width, bias=False)

    def forward(self, x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
        def by_heads(joined: Tensor) -> Tensor:
            return joined.unflatten(-1, (-1, sines.shape[1])).transpose(1, 2)

        def rotate(heads: Tensor) -> Tensor:
            first, second = heads.chunk(2, dim=-1)
            return heads * cosines + torch.cat([-second, first], dim=-1) * sines

        normal = self.norm1(x)
        queries, keys = rotate(by_heads(self.query(normal))), rotate(by_heads(self.key(normal)))
        mixed = functional.scaled_dot_product_attention(
            queries, keys, by_heads(self.value(normal)), is_causal=True, enable_gqa=True
        )
        y = x + self.out(mixed.transpose(1, 2).flatten(2))
        again = self.norm2(y)
        return y + self.down(functional.silu(self.gate(again)) * self.up(again))


class Llama(nn.Module):
    """Llama's architecture."""

    def __init__(
        self,
        *,
        vocabulary: int,
        width: int,
        inner_width: int,
        heads: int,
        key_heads: int,
        depth: int,
    ) -> None:
        super().__init__()
        self.pairs = width // heads // 2
        self.tokens = nn.Embedding(vocabulary, width)
        nn.init.normal_(self.tokens.weight, std=0.02)
        key_width = width // heads * key_heads
        self.blocks = nn.ModuleList(LlamaBlock(width, inner_width, key_width) for _ in range(depth))
        self.norm = nn.RMSNorm(width, 1e-6)
        self.head = nn.Linear(width, vocabulary, bias=False)

    def forward(self, ids: Tensor) -> Tensor:
        frequencies = 10000 ** (-torch.arange(self.pairs, device=ids.device) / self.pairs)
        half = torch.arange(ids.shape[1], device=ids.device)[:, None] * frequencies
        angles = torch.cat([half, half], dim=1)
        cosines, sines = angles.cos(), angles.sin()
        x = self.tokens(ids)
        for block in self.blocks:
            x = block(x, cosines, sines)
        return self.head(self.norm(x)).flatten(0, 1)


class LstmCell(nn.Module):
    """One step of one layer, written out as a new recurrent cell would be."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_input = nn.Linear(width, 4 * width)
        self.from_state = nn.Linear(width, 4 * width, bias=False)

    def forward(self, x: Tensor, hidden: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        gates = self.from_input(x) + self.from_state(hidden)
        admit, retain, candidate, emit = gates.chunk(4, dim=1)
        memory = retain.sigmoid() * memory + admit.sigmoid() * candidate.tanh()
        return emit.sigmoid() * memory.tanh(), memory


class Lstm(nn.Module):
    """A language model of LSTM layers."""

    def __init__(self, *, vocabulary: int, width: int, depth: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.cells = nn.ModuleList([LstmCell(width) for _ in range(depth)])
        self.head = nn.Linear(width, vocabulary)

    def forward(self, ids: Tensor) -> Tensor:
        columns = self.tokens(ids).unbind(1)
        blank = torch.zeros_like(columns[0])
        states = [(blank, blank)] * len(self.cells)
        outputs = []
        for x in columns:
            for layer, cell in enumerate(self.cells):
                states[layer] = cell(x, *states[layer])
                x = states[layer][0]
            outputs.append(x)
        return self.head(torch.stack(outputs, dim=1)).flatten(0, 1)


@dataclass(frozen=True)
class Workload:
    """A model on the CPU, from a batch to logits [rows, classes], and how it is trained."""

    model: nn.Module
    input_shape: tuple[int, ...]
    classes: int
    # The inputs are ids with a label for each, and not floats with a label for each example.
    is_text: bool = False
    # Whether it is meant to run under bfloat16 autocast on a GPU.
    mixed_precision: bool = False

    def optimizer(self) -> torch.optim.Optimizer:
        """Returns a new optimizer for the model, which must be on its device by now."""
        parameters = list(self.model.parameters())
        if self.is_text or not self.classes:
            on_gpu = parameters[0].is_cuda
            return torch.optim.AdamW(parameters, lr=3e-4, fused=True, capturable=on_gpu)
        return torch.optim.SGD(parameters, lr=0.01, momentum=0.9, fused=True)

    def loss(self, inputs: Tensor, labels: Tensor, *, bfloat16: bool) -> Tensor:
        """Returns the mean cross entropy of a batch or, with no classes, its squared error."""
        # A CUDA graph cannot capture autocast's cache of weights.
        with torch.autocast(inputs.device.type, torch.bfloat16, bfloat16, cache_enabled=False):
            loss_of = functional.cross_entropy if self.classes else functional.mse_loss
            return loss_of(self.model(inputs), labels)

    def random_batch(self) -> tuple[Tensor, Tensor]:
        """Returns inputs and labels on the CPU."""
        if self.is_text:
            ids, labels = torch.randint(self.classes, (2, *self.input_shape))
            return ids, labels.flatten()
        if not self.classes:
            noisy, noise = map(channels_last, torch.randn(2, *self.input_shape))
            return noisy, noise
        labels = torch.randint(self.classes, self.input_shape[:1])
        return channels_last(torch.randn(self.input_shape)), labels


def channels_last(inputs: Tensor) -> Tensor:
    """Returns images with their channels last in memory, and any other batch as it is."""
    return inputs.contiguous(memory_format=torch.channels_last) if inputs.dim() == 4 else inputs


def mlp() -> Workload:
    """Returns the perceptron with two hidden layers."""
    layers = OrderedDict(
        fc1=nn.Linear(784, 512),
        relu1=nn.ReLU(),
        fc2=nn.Linear(512, 512),
        relu2=nn.ReLU(),
        head=nn.Linear(512, 10),
    )
    return Workload(nn.Sequential(layers), (128, 784), 10)


def lstm() -> Workload:
    """Returns the recurrent model of bytes."""
    return Workload(Lstm(vocabulary=256, width=512, depth=2), (32, 32), 256, is_text=True)


def resnet(name: str, *, side: int, classes: int) -> Workload:
    """Returns one of torchvision's residual networks, for square images."""
    # It takes seconds to import, and the other workloads do without it.
    from torchvision.models import get_model

    model = get_model(name, num_classes=classes).to(memory_format=torch.channels_last)
    return Workload(model, (128, 3, side, side), classes, mixed_precision=True)


def gpt(*, vocabulary: int, length: int, width: int, heads: int, depth: int) -> Workload:
    """Returns a transformer language model."""
    model = Gpt(vocabulary=vocabulary, length=length, width=width, heads=heads, depth=depth)
    return Workload(model, (16, length), vocabulary, is_text=True, mixed_precision=True)


def llama() -> Workload:
    """Returns a Llama of the library model's sizes."""
    model = Llama(vocabulary=32000, width=1024, inner_width=2816, heads=16, key_heads=4, depth=8)
    return Workload(model, (4, 2048), 32000, is_text=True, mixed_precision=True)


def unet() -> Workload:
    """Returns the denoiser that is also among the library models."""
    model = UNet([128, 256, 256]).to(memory_format=torch.channels_last)
    return Workload(model, (32, 3, 64, 64), 0, mixed_precision=True)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "mlp": mlp,
    "lstm": lstm,
    "resnet18": lambda: resnet("resnet18", side=32, classes=10),
    "resnet50": lambda: resnet("resnet50", side=224, classes=1000),
    "gpt-small": lambda: gpt(vocabulary=256, length=256, width=384, heads=6, depth=6),
    "gpt2": lambda: gpt(vocabulary=50304, length=1024, width=768, heads=12, depth=12),
    "plain-llama": llama,
    "plain-unet": unet,
}
