"""An optimizer of your own: Muon, by Keller Jordan and others, as `torch.optim.Muon` has it."""

import math
import sys

import numpy as np

import reprise as rp

MOMENTUM = 0.95
STEPS = 60


def orthogonalize(matrix: rp.Tensor) -> rp.Tensor:
    """Brings each singular value near 1, by five Newton-Schulz steps in bfloat16."""
    if matrix.shape[0] > matrix.shape[1]:
        return rp.transpose(orthogonalize(rp.transpose(matrix)))
    x = rp.cast(matrix / rp.maximum(rp.total_norm([matrix]), 1e-7), rp.bfloat16)
    for _ in range(5):
        gram = x @ rp.transpose(x)
        x = 3.4445 * x + (2.0315 * (gram @ gram) - 4.775 * gram) @ x
    return rp.cast(x, rp.float32)


def muon(given: rp.Update) -> tuple[rp.Tensor, dict[str, rp.Tensor]]:
    """The rule for one matrix. Its state is a momentum."""
    rows, columns = given.parameter.shape
    momentum = MOMENTUM * given.state["momentum"] + (1 - MOMENTUM) * given.gradient
    direction = orthogonalize(MOMENTUM * momentum + (1 - MOMENTUM) * given.gradient)
    change = math.sqrt(max(1, rows / columns)) * direction + given.weight_decay * given.parameter
    return given.parameter - given.rate * change, {"momentum": momentum}


def train() -> float:
    device = rp.Device.open("auto", seed=1)
    model = rp.Module(device)
    hidden = rp.Linear(model, "hidden", inputs=8, outputs=32, bias=False)
    head = rp.Linear(model, "head", inputs=32, outputs=4, bias=False)
    optimizer = rp.CustomOptimizer(
        model.parameters(),
        update=muon,
        state=["momentum"],
        rate=0.1,
        schedule=rp.cosine_schedule(total_steps=STEPS),
        clip_norm=1,
    )

    @device.record
    def step(points: rp.Tensor, labels: rp.Tensor) -> rp.Tensor:
        loss = rp.cross_entropy(head(rp.relu(hidden(points))), labels)
        optimizer.step(rp.gradients(loss, model.parameters()))
        return loss

    random = np.random.default_rng(0)
    profiler = rp.Profiler(step, every=10)
    for _ in range(STEPS):
        batch = random.normal(size=(256, 8))
        loss = step(device.tensor(batch), device.tensor(batch[:, :4].argmax(axis=1)))
    print(profiler.report().table())
    return loss.item()


if __name__ == "__main__":
    last = train()
    print(f"loss {last:.3f}")
    sys.exit(0 if last < 0.3 else 1)
