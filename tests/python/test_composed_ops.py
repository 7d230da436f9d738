"""Ops that are made of others, indexing by tensors and methods, with gradients, beside PyTorch."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import reprise as rp

GENERATOR = torch.Generator().manual_seed(0)
INF, NAN = math.inf, math.nan


def randn(*shape):
    return torch.randn(shape, generator=GENERATOR)


X, EMPTY, BLOCK = randn(3, 5, 7), randn(3, 0, 2), randn(3, 4, 2, 5)
TIES = (randn(3, 37) * 2).round()
EDGES = torch.tensor([[0.0, NAN, -0.0, INF, -INF, NAN, 0.0, 1.0]])
ROWS, COLUMNS = torch.tensor([[2], [-3]]), torch.tensor([1, -1, 1], dtype=torch.int32)
MASK = X[..., 0] > 0
SOFT = X.cos().softmax(1)


def same(function, *arguments):
    """For code that both libraries take."""
    return function, function, arguments


def einsum(equation, *shapes):
    operands = [randn(*shape) for shape in shapes]
    return lambda *x: rp.einsum(equation, *x), lambda *x: torch.einsum(equation, *x), operands


def sort(x, axis, descending):
    return (
        lambda x: x.sort(axis, descending=descending),
        lambda x: x.sort(dim=axis, descending=descending, stable=True),
        [x],
    )


def soft_labels(logits, labels, reduction, smoothing=0.0):
    ours = {"reduction": rp.Reduction[reduction], "label_smoothing": smoothing}
    return (
        lambda *x: rp.cross_entropy(*x, **ours),
        lambda *x: functional.cross_entropy(*x, reduction=reduction, label_smoothing=smoothing),
        [logits, labels],
    )


def written(subscript, *arguments):
    def write(x, values, *indices):
        y = x * 2
        y[subscript(*indices)] = values
        return y

    return same(write, *arguments)


def add_to_rows(x, values, rows):
    y = x.clone()
    y[rows] += values
    y[y > 1] = 0
    return y


CASES = {
    "sort ties": sort(TIES, -1, False),
    "sort ties down": sort(TIES, -1, True),
    "sort edges": sort(EDGES, 1, False),
    "sort edges down": sort(EDGES, 1, True),
    "sort integers": sort(TIES.long() << 40, 0, False),
    "sort booleans": sort(MASK, 1, False),
    "sort a middle axis": sort(X, 1, False),
    "sort nothing": sort(EMPTY, 1, False),
    "flip": same(lambda x: (x.flip([0, 2]), x.permute(2, 0, 1).flip([0, 1]), x.flip([])), X),
    "flip a view": same(lambda x: x[:, ::2, None].expand(-1, -1, 2, -1).flip([1, 2]), X),
    "flip integers": same(lambda x, m: (x.flip([1]), m.flip([0, 1])), TIES.long(), MASK),
    "flip nothing": same(lambda x: (x.flip([1]), x.flip([0])), EMPTY),
    "logsumexp": same(lambda x: ((x * 100).logsumexp([0, 2]), x.logsumexp(1)), X),
    "logsumexp of infinities": same(
        lambda x: x.logsumexp(1), torch.tensor([[-INF, -INF], [-INF, 1], [NAN, 0]])
    ),
    "logsumexp of the largest": same(
        lambda x: x.detach().logsumexp(1), torch.tensor([[INF, 0], [INF, -INF]])
    ),
    "logsumexp of integers": same(lambda x: x.logsumexp(0), TIES.long()),
    "logsumexp of nothing": same(lambda x: (x.logsumexp(1), x.logsumexp(0)), EMPTY),
    "softplus": (
        lambda x: (rp.softplus(x * 60), rp.softplus(x, -3, 2)),
        lambda x: (functional.softplus(x * 60), functional.softplus(x, -3, 2)),
        [X],
    ),
    "any and all": same(lambda m, x: (m.any(), m.all(0), m.any(1), x.all(1)), MASK, TIES),
    "any and all of edges": same(lambda x: (x.any(0), x.all(0)), EDGES),
    "any and all of nothing": same(lambda x: (x.any(1), x.all(1), x.all(), x.any(0)), EMPTY),
    "one_hot": (
        lambda i: [rp.one_hot(x, n) for x, n in [(i, 3), (i[0, 0], 4), (i[:0], 2), (i * 0, 1)]],
        lambda i: [
            functional.one_hot(x, n) for x, n in [(i, 3), (i[0, 0], 4), (i[:0], 2), (i * 0, 1)]
        ],
        [ROWS % 3],
    ),
    "soft labels": soft_labels(X, SOFT, "mean", 0.2),
    "soft labels of each row": soft_labels(X[0], SOFT[0], "none"),
    "soft labels of no row": soft_labels(X[:0], SOFT[:0], "sum"),
    "einsum of batches": einsum("bhqd, bhkd -> bqhk", (2, 3, 5, 4), (2, 3, 7, 4)),
    "einsum of three": einsum("bn,anm,bm->ba", (2, 5), (3, 5, 4), (2, 4)),
    "einsum without a result": einsum("ba,Aa", (2, 3), (5, 3)),
    "einsum with an ellipsis": einsum("...ij,j...->...i", (2, 1, 3, 4), (4, 5)),
    "einsum over an ellipsis": einsum("i...,i->i", (3, 2, 4), (3,)),
    "einsum that broadcasts": einsum("ij,ij->i", (3, 1), (3, 4)),
    "einsum of diagonals": einsum("iji,jj->i", (3, 4, 3), (4, 4)),
    "einsum of a trace": einsum("ii", (3, 3)),
    "einsum of an outer product": einsum("i,,j->ji", (3,), (), (5,)),
    "einsum over nothing": einsum("ij,jk,ll->ik", (3, 0), (0, 2), (0, 0)),
    "index rows": same(lambda x, i, j: (x[i], x[:, j], x[..., i], x[i[:0]]), X, ROWS, COLUMNS),
    "index neighbours": same(lambda x, i, j: (x[i, j], x[1:, i, j]), X, ROWS, COLUMNS),
    "index apart": same(lambda x, i, j: (x[:, i, :, j], x[i, None, j]), BLOCK, ROWS, COLUMNS),
    "index by numbers too": same(
        lambda x, i, j: (x[1, :, j], x[:, i, 0, j], x[i[0, 0], :, j]), BLOCK, ROWS, COLUMNS
    ),
    "index a view": same(lambda x, i, j: x.permute(3, 0, 2, 1)[::2][i, j], BLOCK, ROWS, COLUMNS),
    "index nothing": same(lambda x, i: (x[i], x[:, i[:0]]), EMPTY, ROWS),
    "write rows": written(lambda i: i, X, randn(5, 1), ROWS),
    "write apart": written(lambda i, j: np.s_[i, 1:, j[:2]], X, randn(2, 2, 4), ROWS, COLUMNS),
    "write no row": written(lambda i: i[:0], X, randn(7), ROWS),
    "write under a mask": written(lambda mask: mask, X, randn(7), MASK),
    "write under a later mask": written(lambda mask: (..., mask), X, randn(), X[0] > 0),
    "add to rows": same(add_to_rows, X, randn(7), ROWS),
    "methods": same(
        lambda x, m: (
            x.pow(2).masked_fill(m[..., None], -3) * x.size(-1) / x.dim() + x.size()[0],
            x.half().float() + x.detach().bfloat16().long(),
        ),
        X,
        MASK,
    ),
    "shapes": same(
        lambda x: (
            x[0].T * x.ndim,
            x.mT.reshape(-1, 3) / x.numel(),
            x.reshape([7, 15]).permute((1, 0)),
            x.unsqueeze(-2).expand(2, -1, 5, 4, 7),
            x[:1, :, :1].squeeze(),
            x.squeeze(0).flatten(1),
            x[0, 0, 0].flatten(),
            x.detach() * x,
        ),
        X,
    ),
}


def as_list(results):
    return list(results) if isinstance(results, tuple | list) else [results]


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_pytorchs_eagerly_and_replayed(device, name):
    ours, theirs, arguments = CASES[name]
    arguments = [x.clone().requires_grad_(x.is_floating_point()) for x in arguments]
    expected = as_list(theirs(*arguments))
    generator = torch.Generator().manual_seed(1)
    seeds = {
        place: torch.randn(result.shape, generator=generator)
        for place, result in enumerate(expected)
        if result.requires_grad
    }
    tracked = [place for place, x in enumerate(arguments) if x.requires_grad]
    if seeds:
        loss = sum((expected[place] * seed).sum() for place, seed in seeds.items())
        expected += torch.autograd.grad(loss, [arguments[place] for place in tracked])
    seeds = {place: device.tensor(seed) for place, seed in seeds.items()}

    def step(*given):
        inputs = [rp.track_gradient(x) if i in tracked else x for i, x in enumerate(given)]
        results = as_list(ours(*inputs))
        if seeds:
            loss = sum((results[place] * seed).sum() for place, seed in seeds.items())
            results += rp.gradients(loss, [inputs[place] for place in tracked])
        return results

    for run in step, device.record(step):
        results = run(*[device.tensor(x.detach()) for x in arguments])
        found = [torch.from_numpy(result.numpy()) for result in results]
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, equal_nan=True)


def test_second_gradients_are_pytorchs(device):
    def loss_of(library, softplus, x):
        return softplus(library.einsum("ijk,ilk->jl", x, x.flip([1, 2]))).logsumexp([0, 1])

    theirs, ours = X.clone().requires_grad_(), rp.track_gradient(device.tensor(X))
    (slope,) = torch.autograd.grad(
        loss_of(torch, functional.softplus, theirs), theirs, create_graph=True
    )
    (expected,) = torch.autograd.grad((slope * slope).sum(), theirs)
    (slope,) = rp.gradients(loss_of(rp, rp.softplus, ours), [ours], keep_history=True)
    (found,) = rp.gradients((slope * slope).sum(), [ours])
    torch.testing.assert_close(torch.from_numpy(found.numpy()), expected, rtol=1e-3, atol=1e-3)


def test_16_bits_stay_unless_autocast_says_otherwise(device):
    def results(x):
        soft = rp.cross_entropy(x, x.softmax(1))
        return [rp.einsum("ijk,ljk", x, x), x.logsumexp(1), rp.softplus(x), x.sort()[0], soft]

    wide = device.tensor(X)
    narrow = wide.to(rp.bfloat16)
    for found, expected in zip(results(narrow), results(wide), strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=0.02, atol=0.1)
    assert [x.dtype for x in results(narrow)] == [rp.bfloat16] * 4 + [rp.float32]
    with rp.Autocast(rp.bfloat16):
        assert results(wide)[0].dtype == rp.bfloat16
        assert [x.dtype for x in results(narrow)[1:3]] == [rp.float32] * 2


# Each takes float32[2, 3] and int64[2].
BAD_CALLS = [
    (lambda x, i: x.sort(2), "sort.*axis 2"),
    (lambda x, i: x.flip([1, -1]), "named twice"),
    (lambda x, i: x.logsumexp(-3), "axis -3"),
    (lambda x, i: x.all([0, 0]), "axis 0"),
    (lambda x, i: x.unsqueeze(3), "no place for a new axis 3"),
    (lambda x, i: x.flatten(1, 0), "comes after"),
    (lambda x, i: x.expand(-1, 2, 3), "-1"),
    (lambda x, i: rp.softplus(i), "floating"),
    (lambda x, i: rp.one_hot(x, 2), "int32 or int64"),
    (lambda x, i: rp.one_hot(i, -1), "at least one class"),
    (lambda x, i: rp.rand_like(i), "floating"),
    (lambda x, i: rp.randint(x.device, [1], 2, 2), "low < high"),
    (lambda x, i: rp.full_like(i, 300, rp.uint8), "300"),
    (lambda x, i: rp.cross_entropy(x, x.T), "probabilities in the shape"),
    (lambda x, i: rp.cross_entropy(x, x, ignore_index=0), "no index to ignore"),
    (lambda x, i: rp.einsum("ij,jk", x), "has 2 operands, but 1"),
    (lambda x, i: rp.einsum("ij,jk", x, x), "j stands for sizes 3 and 2"),
    (lambda x, i: rp.einsum("ijk", x), "does not label the axes"),
    (lambda x, i: rp.einsum("i1", x), "labels are letters"),
    (lambda x, i: rp.einsum("ij->k", x), "no operand has"),
    (lambda x, i: rp.einsum("ij->ii", x), "twice"),
    (lambda x, i: rp.einsum("i", i), "floating"),
    (lambda x, i: rp.einsum(""), "operand"),
    (lambda x, i: x[x > 0], "depends on its values"),
    (lambda x, i: x[x], "int32 or int64"),
    (lambda x, i: x[:0][i], "no index is in range"),
    (lambda x, i: x[i, rp.concat([i, i])], "broadcast"),
    (lambda x, i: x.__setitem__(i, x.T), "broadcast"),
    (lambda x, i: x.__setitem__(x.T > 0, 1), "does not fit"),
    (lambda x, i: x.__setitem__(x > 0, x[0]), "one value for all"),
    (lambda x, i: i.__setitem__(i, x[0, 0]), "cannot hold"),
]


@pytest.mark.parametrize(("call", "message"), BAD_CALLS)
def test_bad_input_is_refused_with_its_cause(cpu, call, message):
    with pytest.raises(rp.InvalidArgument, match=message):
        call(cpu.zeros([2, 3]), cpu.tensor([0, 1]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, i: x[i + 1], r"2 is outside \[0, 2\)"),
        (lambda x, i: x[i - 3], r"-3 is outside \[0, 2\)"),
        (lambda x, i: x[i * 0, i + 2], "an index is out of range"),
        (lambda x, i: rp.one_hot(i - 1, 2), r"one_hot.*-1 is outside"),
        (lambda x, i: x.__setitem__(i + 1, 1) or x, r"index_put.*2 is outside"),
    ],
)
def test_an_index_out_of_range_is_an_error_with_the_next_result(device, call, message):
    with pytest.raises(rp.IndexOutOfRange, match=message):
        call(device.zeros([2, 3]), device.tensor([0, 1])).tolist()


def test_pytorchs_bfloat16_is_a_host_array(cpu):
    tensor = cpu.tensor(torch.tensor([1.5, -300], dtype=torch.bfloat16))
    assert (tensor.dtype, tensor.tolist()) == (rp.bfloat16, [1.5, -300])
