"""The tutorial: a small network learns which quadrant a point lies in, as one replayed step."""

import sys

import numpy as np

import reprise as rp

BATCH = 256
STEPS = 500


def train() -> float:
    device = rp.Device.open("auto", seed=1)
    model = rp.Module(device)
    hidden = rp.Linear(model, "hidden", inputs=2, outputs=64)
    head = rp.Linear(model, "head", inputs=64, outputs=4)
    optimizer = rp.Sgd(model.parameters(), momentum=0.9)

    @device.record
    def step(points: rp.Tensor, labels: rp.Tensor) -> rp.Tensor:
        logits = head(rp.relu(hidden(points)))
        rp.keep("accuracy", rp.accuracy(logits, labels))
        loss = rp.cross_entropy(logits, labels)
        optimizer.step(rp.gradients(loss, model.parameters()))
        return loss

    random = np.random.default_rng(0)
    points = device.empty([BATCH, 2])
    labels = device.empty([BATCH], dtype=rp.int32)
    profiler = rp.Profiler(step, every=10)
    for number in range(STEPS):
        batch = random.normal(size=(BATCH, 2))
        points.upload(batch)
        labels.upload((batch > 0) @ [1, 2])
        optimizer.set_rate(0.1 * (STEPS - number) / STEPS)
        loss = step(points, labels)
        if number % 100 == 0:
            print(f"loss {loss.item():.4f}")
    print(profiler.report().table())
    return step.kept("accuracy").item()


if __name__ == "__main__":
    accuracy = train()
    print(f"accuracy {accuracy:.3f}")
    sys.exit(0 if accuracy > 0.95 else 1)
