"""The training tasks of models/workloads.cpp in JAX, but for the residual networks.

A layer is a function of the list of all weights and of its input. The list is flat because a jitted
call walks its arguments each time, which shows in a step as short as the perceptron's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Layer = Callable[[list[Array], Array], Array]
Cell = Callable[[list[Array], Array, Array, Array], tuple[Array, Array]]


class Builder:
    """Draws the weights of one model, and its batch, onto the default device."""

    def __init__(self, *, on_gpu: bool) -> None:
        self.on_gpu = on_gpu
        self.weights: list[Array] = []
        self.random = np.random.default_rng(0)

    def add(self, weight: Array) -> int:
        """Makes an array a weight, and returns its place in the list."""
        self.weights.append(weight)
        return len(self.weights) - 1

    def normal(self, *shape: int, deviation: float = 0.02) -> Array:
        """Returns normally distributed floats."""
        return jnp.asarray(self.random.standard_normal(shape, np.float32) * deviation)

    def ids(self, *shape: int, below: int) -> Array:
        """Returns uniformly distributed integers."""
        return jnp.asarray(self.random.integers(0, below, shape, np.int32))


@dataclass(frozen=True)
class Workload:
    """A model from a batch to logits [..., classes], a batch, and how the model is trained."""

    model: Layer
    inputs: Array
    labels: Array
    # It is trained with AdamW, and not by SGD with momentum.
    is_text: bool = False


def linear(builder: Builder, inputs: int, outputs: int) -> Layer:
    """Returns an affine layer that computes in the type of its input."""
    matrix = builder.add(builder.normal(inputs, outputs))
    bias = builder.add(jnp.zeros(outputs))

    def apply(weights: list[Array], x: Array) -> Array:
        return jnp.matmul(x, weights[matrix].astype(x.dtype)) + weights[bias].astype(x.dtype)

    return apply


def layer_norm(builder: Builder, width: int) -> Layer:
    """Returns a norm in float32. On a GPU it gives bfloat16, for the products that follow."""
    scale = builder.add(jnp.ones(width))
    shift = builder.add(jnp.zeros(width))

    def apply(weights: list[Array], x: Array) -> Array:
        y = jax.nn.standardize(x, epsilon=1e-5) * weights[scale] + weights[shift]
        return y.astype(jnp.bfloat16) if builder.on_gpu else y

    return apply


def gpt_block(builder: Builder, width: int, heads: int) -> Layer:
    """Returns causal self-attention and a perceptron, each after a layer norm."""
    norm1 = layer_norm(builder, width)
    qkv = linear(builder, width, 3 * width)
    out = linear(builder, width, width)
    norm2 = layer_norm(builder, width)
    up = linear(builder, width, 4 * width)
    down = linear(builder, 4 * width, width)

    def apply(weights: list[Array], x: Array) -> Array:
        by_head = qkv(weights, norm1(weights, x)).reshape(*x.shape[:2], 3 * heads, width // heads)
        query, key, value = jnp.split(by_head, 3, axis=2)
        attended = jax.nn.dot_product_attention(
            query, key, value, is_causal=True, implementation="cudnn" if builder.on_gpu else "xla"
        )
        y = x + out(weights, attended.reshape(x.shape))
        return y + down(weights, jax.nn.gelu(up(weights, norm2(weights, y)), approximate=True))

    return apply


def lstm_cell(builder: Builder, width: int) -> Cell:
    """Returns one step of one layer, written out as a new recurrent cell would be."""
    from_input = linear(builder, width, 4 * width)
    from_state = builder.add(builder.normal(width, 4 * width))

    def apply(weights: list[Array], x: Array, hidden: Array, memory: Array) -> tuple[Array, Array]:
        gates = from_input(weights, x) + hidden @ weights[from_state]
        admit, retain, candidate, emit = jnp.split(gates, 4, axis=1)
        memory = jax.nn.sigmoid(retain) * memory + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
        return jax.nn.sigmoid(emit) * jnp.tanh(memory), memory

    return apply


def mlp(builder: Builder) -> Workload:
    """Returns the perceptron with two hidden layers."""
    hidden = [linear(builder, 784, 512), linear(builder, 512, 512)]
    head = linear(builder, 512, 10)

    def model(weights: list[Array], x: Array) -> Array:
        for layer in hidden:
            x = jax.nn.relu(layer(weights, x))
        return head(weights, x)

    return Workload(model, builder.normal(128, 784, deviation=1), builder.ids(128, below=10))


def lstm(builder: Builder, *, vocabulary: int, width: int, depth: int) -> Workload:
    """Returns a language model of LSTM layers, unrolled over time."""
    tokens = builder.add(builder.normal(vocabulary, width))
    cells = [lstm_cell(builder, width) for _ in range(depth)]
    head = linear(builder, width, vocabulary)

    def model(weights: list[Array], ids: Array) -> Array:
        columns = jnp.unstack(weights[tokens][ids], axis=1)
        blank = jnp.zeros_like(columns[0])
        states = [(blank, blank)] * depth
        outputs = []
        for x in columns:
            for layer, cell in enumerate(cells):
                states[layer] = cell(weights, x, *states[layer])
                x = states[layer][0]
            outputs.append(x)
        return head(weights, jnp.stack(outputs, axis=1))

    inputs, labels = builder.ids(2, 32, 32, below=vocabulary)
    return Workload(model, inputs, labels, is_text=True)


def gpt(
    builder: Builder, *, vocabulary: int, length: int, width: int, heads: int, depth: int
) -> Workload:
    """Returns GPT-2's architecture without dropout, for sequences of exactly `length` tokens."""
    tokens = builder.add(builder.normal(vocabulary, width))
    places = builder.add(builder.normal(length, width))
    layers = [gpt_block(builder, width, heads) for _ in range(depth)]
    layers.append(layer_norm(builder, width))

    def model(weights: list[Array], ids: Array) -> Array:
        x = weights[tokens][ids] + weights[places]
        for layer in layers:
            x = layer(weights, x)
        return x @ weights[tokens].astype(x.dtype).T

    inputs, labels = builder.ids(2, 16, length, below=vocabulary)
    return Workload(model, inputs, labels, is_text=True)


WORKLOADS: dict[str, Callable[[Builder], Workload]] = {
    "mlp": mlp,
    "lstm": partial(lstm, vocabulary=256, width=512, depth=2),
    "gpt-small": partial(gpt, vocabulary=256, length=256, width=384, heads=6, depth=6),
    "gpt2": partial(gpt, vocabulary=50304, length=1024, width=768, heads=12, depth=12),
}
