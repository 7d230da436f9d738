#!/usr/bin/env python3
"""Times a workload of reprise-bench in JAX, by the same method, and prints one line of JSON."""

import argparse
import json
import os
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax_workloads import WORKLOADS, Builder, Layer, Workload
from jobs import wait_for_turn
from timing import mean_seconds, steady_figures

# The weights, their momenta and, for AdamW, their mean squared gradients and the steps taken.
SgdState = tuple[list[Array], list[Array]]
AdamWState = tuple[list[Array], list[Array], list[Array], Array]

MEMORY_KEYS = {"peak_allocated_mib": "peak_bytes_in_use", "peak_reserved_mib": "peak_pool_bytes"}


def loss(weights: list[Array], model: Layer, inputs: Array, labels: Array) -> Array:
    """Returns the mean cross entropy of a batch, computed in float32."""
    logits = model(weights, inputs).astype(jnp.float32)
    of_label = jnp.take_along_axis(logits, jnp.expand_dims(labels, -1), axis=-1).squeeze(-1)
    return jnp.mean(jax.nn.logsumexp(logits, axis=-1) - of_label)


def sgd_step(model: Layer, state: SgdState, inputs: Array, labels: Array) -> SgdState:
    """Returns the state after one step of SGD with momentum."""
    weights, momenta = state
    gradients = jax.grad(loss)(weights, model, inputs, labels)
    momenta = [0.9 * old + new for old, new in zip(momenta, gradients, strict=True)]
    return [weight - 0.01 * by for weight, by in zip(weights, momenta, strict=True)], momenta


def adamw_step(model: Layer, state: AdamWState, inputs: Array, labels: Array) -> AdamWState:
    """Returns the state after one step of AdamW, with PyTorch's defaults but for the rate."""
    weights, momenta, squares, steps = state
    gradients = jax.grad(loss)(weights, model, inputs, labels)
    steps = steps + 1
    momenta = [0.9 * old + 0.1 * new for old, new in zip(momenta, gradients, strict=True)]
    squares = [0.999 * old + 0.001 * new**2 for old, new in zip(squares, gradients, strict=True)]

    def updated(weight: Array, momentum: Array, square: Array) -> Array:
        size = jnp.sqrt(square / (1 - 0.999**steps)) + 1e-8
        return weight - 3e-4 * (momentum / (1 - 0.9**steps) / size + 0.01 * weight)

    return list(map(updated, weights, momenta, squares)), momenta, squares, steps


class Training:
    """A whole step as one jitted function, which may overwrite the state that it is given."""

    def __init__(self, work: Workload, weights: list[Array]) -> None:
        def zeros() -> list[Array]:
            return [jnp.zeros_like(weight) for weight in weights]

        self.inputs, self.labels = work.inputs, work.labels
        self.state: SgdState | AdamWState = (
            (weights, zeros(), zeros(), jnp.zeros(())) if work.is_text else (weights, zeros())
        )
        rule = partial(adamw_step, work.model) if work.is_text else partial(sgd_step, work.model)
        self.jitted = jax.jit(rule, donate_argnums=0)

    def step(self) -> None:
        """Starts one step."""
        self.state = self.jitted(self.state, self.inputs, self.labels)

    def wait(self) -> None:
        """Returns once every step has ended."""
        jax.block_until_ready(self.state)


def measure(workload: str, device: str) -> dict[str, object]:
    """Returns the figures of one workload."""
    # Otherwise JAX takes most of the GPU's memory as it starts.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # With no GPU this fails, where JAX would go on with the CPU. Its default precision is TF32.
    jax.config.update("jax_platforms", device)
    builder = Builder(on_gpu=device == "cuda")
    work = WORKLOADS[workload](builder)
    training = Training(work, builder.weights)

    first_step_s = mean_seconds(training.step, 1, training.wait)
    wait_for_turn()
    figures: dict[str, object] = {
        "workload": workload,
        "peer": "jax-jit",
        **steady_figures(training.step, training.wait),
        "first_step_s": round(first_step_s, 2),
    }
    # The CPU has no such figures. The peaks cannot be reset, so they include compiling.
    memory = jax.devices()[0].memory_stats() or {}
    figures |= {ours: memory[key] // 2**20 for ours, key in MEMORY_KEYS.items() if key in memory}
    return figures


def main() -> None:
    """Runs the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=sorted(WORKLOADS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    options = parser.parse_args()
    print(json.dumps(measure(options.workload, options.device)))


if __name__ == "__main__":
    main()
