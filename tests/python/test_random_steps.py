"""Seeded steps agree with eager work and with PyTorch's float64, whichever passes run."""

import itertools
import math
import random
from types import SimpleNamespace

import pytest
import torch

import reprise as rp

BATCH, HEADS, LENGTH, WIDTH = SHAPE = (2, 4, 16, 8)
OPERAND_SHAPES = [SHAPE, SHAPE, (WIDTH,), *[(WIDTH, WIDTH)] * 3, (1, HEADS, LENGTH, LENGTH)]
PASSES = list(rp.Pass)
# Of the largest element.
TOLERANCES = {rp.float32: 2e-4, rp.bfloat16: 0.05}

NAMED_ALIKE = """
    broadcast_to clone concat linear matmul pad permute relu reshape rsqrt sigmoid silu sin softmax
    tanh transpose where
"""
# Reprise's ops as PyTorch spells them.
FLOAT64 = SimpleNamespace(
    **{
        name: getattr(torch, name, None) or getattr(torch.nn.functional, name)
        for name in NAMED_ALIKE.split()
    },
    attention=lambda *qkv, mask: torch.nn.functional.scaled_dot_product_attention(*qkv, mask),
    overwrite=torch.Tensor.copy_,
    cast=lambda x, _: x,
    cross_entropy=torch.nn.functional.cross_entropy,
    gradients=lambda loss, xs: list(torch.autograd.grad(loss, xs)),
    layer_norm=lambda x, weight, epsilon: torch.layer_norm(x, [WIDTH], weight, eps=epsilon),
    mean=lambda x, axes=None, keep_axes=False: x.mean(axes, keepdim=keep_axes),
    slice=lambda x, axis, begin, end: x.narrow(axis, begin, end - begin),
    strided_slice=torch.ops.aten.slice,
)


class Author:
    """Writes the same step with either `ops`. Its values all have `SHAPE`, and sizes near 1."""

    def __init__(self, seed, ops, arange, operands):
        self.random = random.Random(seed)
        self.ops, self.arange, self.operands = ops, arange, operands
        first, second, self.row, *self.weights, self.bias = operands
        self.values = [first, second]

    def write(self):
        ops = self.ops
        forms = [getattr(self, name) for name in sorted(vars(Author)) if name.startswith("by_")]
        for _ in range(self.random.randint(2, 7)):
            self.values.append(self.random.choice(forms)(self.pick()))
        last = ops.cast(self.values[-1], rp.float32)
        loss = ops.mean(ops.sin(last + self.operands[0])) + self.class_loss(self.pick())
        # Every operand has a gradient then.
        for operand in self.operands:
            loss = loss + ops.mean(operand * operand) * 0.01
        return [last, loss, *ops.gradients(loss, self.operands)]

    def pick(self):
        return self.random.choice(self.values[-self.random.choice([1, 1, 2, 9]) :])

    def flip(self):
        return self.random.random() < 0.5

    def class_loss(self, x):
        logits = self.ops.cast(self.ops.linear(x, self.weights[0]), rp.float32)
        rows = LENGTH - self.random.randrange(2)
        logits = self.ops.reshape(self.ops.slice(logits, 2, 0, rows), [-1, WIDTH])
        return self.ops.cross_entropy(logits, self.arange(BATCH * HEADS * rows) % WIDTH)

    def mask(self):
        positions = self.arange(LENGTH)
        distance = self.ops.reshape(positions, [-1, 1]) - positions
        nearest, farthest = self.random.choice([0, 0, -1, -99]), self.random.choice([4, 99])
        return (distance >= nearest) & (distance <= farthest)

    def keys(self):
        x, heads = self.pick(), self.random.choice([1, 2, HEADS])
        few = self.ops.reshape(self.ops.slice(x, 1, 0, heads), [BATCH, heads, 1, LENGTH, WIDTH])
        repeats = [BATCH, heads, HEADS // heads, LENGTH, WIDTH]
        return self.ops.reshape(self.ops.broadcast_to(few, repeats), SHAPE)

    def by_attention(self, x):
        operands = [self.ops.linear(y, self.weights[0]) for y in (x, self.keys(), self.keys())]
        return self.ops.attention(*operands, mask=self.mask() if self.flip() else None)

    def by_written_attention(self, x):
        ops = self.ops
        scores = ops.matmul(x, ops.transpose(self.keys(), 2, 3)) * 0.4
        if self.flip():
            scores = scores + self.bias
        if self.flip():
            scores = ops.where(self.mask(), scores, -math.inf)
        return ops.matmul(ops.softmax(scores, 3), self.keys())

    def by_siblings(self, x):
        gate, up, other = (self.ops.linear(x, weight) for weight in self.weights)
        both = self.ops.silu(gate) * up if self.flip() else gate + up
        return both + (other if self.flip() else self.ops.tanh(other))

    def by_matmul_and_relu(self, x):
        # Far from zero, where rounding would decide the slope.
        return (
            self.ops.relu(self.ops.linear(self.ops.tanh(x), self.weights[1], self.row * 0 + 4)) - 4
        )

    def by_rotation(self, x):
        ops, axis = self.ops, self.random.randrange(4)
        cut = self.random.choice([1, SHAPE[axis] // 2])
        parts = [-ops.slice(x, axis, cut, SHAPE[axis]), ops.slice(x, axis, 0, cut)]
        return x * self.row + ops.concat(parts, axis) * ops.sin(self.pick())

    def by_shift(self, x):
        padded = self.ops.pad(x, self.random.choice([[1, 0], [0, 0, 2, 0]]))
        return (
            self.ops.sigmoid(self.ops.slice(self.ops.slice(padded, 3, 0, WIDTH), 2, 0, LENGTH)) + x
        )

    def by_interleaving(self, x):
        even, odd = (self.ops.strided_slice(x, 3, start, WIDTH, 2) for start in (0, 1))
        return self.ops.concat([even * odd, even - odd], 3)

    def by_reordering(self, x):
        turned = self.ops.permute(x, self.random.sample(range(4), 4))
        return self.ops.reshape(self.ops.sin(turned) if self.flip() else turned, SHAPE)

    def by_norm(self, x):
        if self.flip():
            return self.ops.layer_norm(x, self.row, epsilon=0.1)
        wide = self.ops.cast(x, rp.float32)
        axes = self.random.sample(range(4), self.random.randint(1, 3))
        square = self.ops.mean(wide * wide, axes=axes, keep_axes=True)
        return wide * self.ops.rsqrt(square + 0.1) * self.row

    def by_softmax(self, x):
        return self.ops.softmax(x * 2, self.random.randrange(4)) * self.pick()

    def by_writing_a_view(self, x):
        ops, axis = self.ops, self.random.randrange(4)
        copy = ops.clone(ops.cast(x, rp.float32))
        early = ops.slice(copy, axis, 0, 1)
        part = ops.slice(copy, axis, 0, SHAPE[axis] // 2)
        ops.overwrite(
            part, ops.cast(ops.slice(self.pick(), axis, 0, SHAPE[axis] // 2), rp.float32) * 0.5
        )
        return copy + early


class Step:
    """One seed's step, with what it gives in float64 and eagerly."""

    def __init__(self, device, seed, dtype):
        self.device, self.seed, self.dtype = device, seed, dtype
        generator = torch.Generator().manual_seed(seed)
        given = [torch.randn(shape, generator=generator) * 0.4 for shape in OPERAND_SHAPES]
        self.operands = [device.tensor(x) for x in given]
        wide = [x.double().requires_grad_() for x in given]
        self.exact = [x.detach() for x in Author(seed, FLOAT64, torch.arange, wide).write()]
        with rp.Autocast(dtype):
            self.eager = [torch.from_numpy(x.numpy()) for x in self.body(*self.operands)]

    def body(self, *operands):
        tracked = [rp.track_gradient(x) for x in operands]
        return Author(self.seed, rp, lambda end: rp.arange(self.device, end), tracked).write()

    def program(self, without):
        return self.device.record(self.body, without=without, autocast=self.dtype, fixed_body=True)

    def check(self, without):
        results = self.program(without).run(self.operands)
        rows = enumerate(zip(results, self.exact, self.eager, strict=True))
        for index, (result, exact, eager) in rows:
            limit = TOLERANCES[self.dtype] * exact.abs().max()
            if self.dtype == rp.bfloat16:
                # A sum whose terms cancel is no better in eager work.
                limit += 2 * (eager - exact).abs().max()
            for reference in (exact, eager):
                error = (torch.from_numpy(result.numpy()) - reference).abs().max()
                assert error <= limit, f"result {index} of seed {self.seed} without {without}"


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_steps_agree_with_all_passes_and_with_random_subsets(device_name, device, dtype):
    for seed in range(200 if device_name == "cpu" else 8):
        step, chance = Step(device, seed, dtype), random.Random(seed)
        step.check([])
        step.check([one for one in PASSES if chance.random() < 0.3])


def test_a_step_agrees_under_every_subset_of_the_passes_that_change_it(cpu):
    step = Step(cpu, 5, rp.float32)
    whole = step.program([]).plan(step.operands).text()
    active = [one for one in PASSES if step.program([one]).plan(step.operands).text() != whole]
    assert len(active) >= 7
    for count in range(len(active) + 1):
        for without in itertools.combinations(active, count):
            step.check(without)
