"""Runs a step eagerly and its twin under `record`, and compares all that comes of it."""

from types import SimpleNamespace

import torch
from against_eager import assert_close

import reprise.torch


class Twins:
    """`make` returns a namespace with a `step`, and perhaps a `model` and an `optimizer`."""

    def __init__(self, make, tolerance=1e-4, **options):
        self.sides = []
        for _ in range(2):
            torch.manual_seed(0)
            self.sides.append(make())
        self.eager, self.ours = self.sides
        self.recorded = self.ours.step = reprise.torch.record(self.ours.step, **options)
        self._tolerance = tolerance

    def __call__(self, *args, **kwargs):
        results = []
        seed = int(torch.randint(2**31, ()))
        for side in self.sides:
            torch.manual_seed(seed)
            results.append(side.step(*args, **kwargs))
        assert_close(results[1], results[0], self._tolerance)
        self.compare()
        return results[1]

    def both(self, change):
        for side in self.sides:
            torch.manual_seed(1)
            change(side)

    def compare(self):
        assert_close(state_of(self.ours), state_of(self.eager), self._tolerance)


def state_of(side):
    model, optimizer = getattr(side, "model", None), getattr(side, "optimizer", None)
    state = optimizer.state_dict()["state"] if optimizer else {}
    return (
        model.state_dict() if model else {},
        {key: dict(sorted(state[key].items())) for key in sorted(state)},
    )


def classifier(device):
    layers = torch.nn.Linear(6, 16), torch.nn.ReLU(inplace=True), torch.nn.Linear(16, 3)
    return torch.nn.Sequential(*layers).to(device)


def batch(device, rows=8):
    return torch.randn(rows, 6).to(device), torch.randint(3, (rows,)).to(device)


def training(device, make_optimizer=None, make_model=classifier):
    """The usual step, which reads all from the namespace, so that a test can replace any part."""
    side = SimpleNamespace(model=make_model(device), scale=1.0)
    side.optimizer = (make_optimizer or (lambda x: torch.optim.AdamW(x, 0.01)))(
        side.model.parameters()
    )

    def step(x, labels):
        side.optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(side.model(x), labels) * side.scale
        loss.backward()
        side.optimizer.step()
        return loss.detach()

    side.step = step
    return side
