"""Devices and tensors: values from and to the host, indexing and operators."""

import gc
import operator
import pickle
import random
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reprise as rp


def test_a_device_is_one_of_those_listed(device, device_name):
    assert device.id == device_name
    assert device.properties.name in [found.name for found in rp.list_devices()]
    assert device.zeros([1]).device == device != rp.Device.open(device_name)
    assert {device: 1}[device.zeros([1]).device] == 1
    assert (device.compute_stream == 0) == (device_name == "cpu")


def test_a_seed_repeats_the_random_numbers(device_name):
    def draw(device):
        values = device.empty([8])
        rp.fill_normal(values)
        return values.tolist()

    device = rp.Device.open(device_name, seed=3)
    first = draw(device)
    assert draw(device) != first
    device.seed(3)
    assert draw(device) == first


def test_memory_is_counted_by_tag_and_returned_with_the_last_handle(device):
    tensor = device.zeros([256], tag="mine")
    view = tensor[:8]
    del tensor
    assert device.memory().usage("mine").live_bytes == 1024
    assert "mine" in device.memory().table()
    del view
    assert device.memory().usage("mine").live_bytes == 0


def test_running_out_of_memory_leaves_the_device_usable(device_name):
    device = rp.Device.open(device_name, pool_limit_bytes=8 << 20, scratch=0)
    with pytest.raises(MemoryError) as caught:
        device.empty([1 << 24])
    assert isinstance(caught.value, rp.OutOfMemory)
    assert pickle.loads(pickle.dumps(caught.value)).requested_bytes == 4 << 24
    assert device.zeros([2]).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (2.5, rp.float32),
        ([[1, 2], [3, 1 << 40]], rp.int64),
        ([True, False], rp.boolean),
        ([[], []], rp.float32),
        (np.arange(6.0).reshape(2, 3).T, rp.float32),
        (np.arange(3, dtype=np.float16)[::-1], rp.float16),
        (np.arange(3, dtype=np.int16), rp.int32),
        (np.arange(3, dtype=">i4"), rp.int32),
        (np.arange(3, dtype=np.uint8), rp.uint8),
    ],
)
def test_host_values_come_back_as_they_went(device, values, dtype):
    tensor = device.tensor(values)
    assert (tensor.dtype, tensor.shape) == (dtype, np.shape(values))
    assert tensor.tolist() == np.asarray(values).tolist()
    assert_array_equal(np.asarray(tensor), values)


def test_the_host_rounds_to_bfloat16_as_the_device_does(device):
    values = np.random.default_rng(0).normal(size=500).astype(np.float32)
    values[:6] = [1 + 2**-8, 1 + 3 * 2**-8, np.inf, np.nan, 3.4e38, -0.0]
    rounded = device.tensor(values, dtype=rp.bfloat16)
    assert_array_equal(rounded.numpy(), rp.cast(device.tensor(values), rp.bfloat16).numpy())
    assert device.tensor(1.5, dtype=rp.bfloat16).item() == 1.5


@pytest.mark.parametrize(
    ("values", "dtype", "message"),
    [
        ([1, 300], rp.uint8, "uint8 cannot hold the value 300"),
        ([0.5], rp.int32, "int32 cannot hold the value 0.5"),
        (np.array([1 << 63], dtype=np.uint64), None, "int64 cannot hold"),
        (["one"], None, "real numbers or booleans"),
        ([1j], rp.float32, "real numbers or booleans"),
        (np.zeros([1] * 9), None, "axes"),
    ],
)
def test_values_that_a_tensor_cannot_hold_are_refused(cpu, values, dtype, message):
    with pytest.raises(rp.InvalidArgument, match=message):
        cpu.tensor(values, dtype=dtype)


def test_an_upload_takes_a_copy_of_values_of_the_same_shape(device):
    tensor = device.zeros([2, 3])
    values = np.ones([2, 3], dtype=np.float32)
    tensor.upload(values)
    values[:] = 7
    assert tensor.tolist() == [[1] * 3] * 2
    with pytest.raises(ValueError, match=r"float32\[2, 3\].*\[3, 2\]"):
        tensor.upload(values.T)


def test_one_element_becomes_a_python_number(device):
    assert device.tensor([[(1 << 60) + 1]]).item() == (1 << 60) + 1
    assert device.tensor(True).item() is True
    assert (float(device.tensor(2)), int(device.tensor(2.5))) == (2.0, 2)
    assert not device.zeros([])
    assert f"{device.tensor(0.5):.2f}" == "0.50"
    with pytest.raises(rp.InvalidArgument, match="not a single element"):
        bool(device.zeros([2]))


def test_a_repr_shows_the_values_that_there_are(cpu):
    assert repr(cpu.tensor([1, 2])) == "<Tensor int64[2] on cpu: [1 2]>"
    assert repr(cpu.zeros([100, 100])) == "<Tensor float32[100, 100] on cpu>"
    seen = []
    cpu.record(lambda x: seen.append(repr(x)))(cpu.zeros([2]))
    assert seen == ["<Tensor float32[2] on cpu, without a value>"]


def subscripts(count):
    """Seeded ones for three axes of at least four elements."""
    draw = random.Random(0)

    def bound():
        return draw.choice([None, draw.randint(-8, 8)])

    for _ in range(count):
        parts = [
            draw.choice([draw.randint(-4, 3), slice(bound(), bound(), draw.choice([1, 2, 3, 9]))])
            for _ in range(draw.randint(0, 3))
        ]
        for extra in draw.sample([None, None, ...], draw.randint(0, 3)):
            parts.insert(draw.randint(0, len(parts)), extra)
        yield parts[0] if len(parts) == 1 else tuple(parts)


def test_reading_writing_and_gradients_index_as_numpy_does(device):
    values = np.arange(140, dtype=np.float32).reshape(4, 5, 7)
    for subscript in subscripts(150 if device.id == "cpu" else 15):
        tensor = rp.track_gradient(device.tensor(values))
        assert_array_equal(tensor[subscript].numpy(), values[subscript], strict=True)
        chosen = np.zeros_like(values)
        chosen[subscript] = 1
        (gradient,) = rp.gradients(rp.sum(tensor[subscript]), [tensor])
        assert_array_equal(gradient, chosen)
        written = device.zeros(values.shape)
        written[subscript] = 1
        assert_array_equal(written, chosen)


@pytest.mark.parametrize(
    ("subscript", "error"),
    [
        (2, IndexError),
        (-3, IndexError),
        (1 << 70, IndexError),
        ((0, 0, 0), IndexError),
        ((..., ...), IndexError),
        (slice(None, None, 0), ValueError),
        (slice(None, None, -1), ValueError),
        (True, TypeError),
        ([0], TypeError),
        (np.array([0, 1]), TypeError),
    ],
)
def test_a_bad_subscript_is_refused(cpu, subscript, error):
    with pytest.raises(error):
        cpu.zeros([2, 3])[subscript]


def test_a_tensor_is_a_sequence_of_rows_but_not_a_list_of_tensors(cpu):
    tensor = cpu.tensor([[1, 2], [3, 4], [5, 6]])
    assert len(tensor) == 3
    assert [row.tolist() for row in tensor] == tensor.tolist()
    with pytest.raises(TypeError):
        rp.concat(tensor)
    with pytest.raises(TypeError):
        len(cpu.tensor(1))


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "le", "gt", "ge", "eq"]
)
def test_operators_agree_with_numpy_on_either_side(cpu, name):
    apply = getattr(operator, name)
    a, b = np.float32([1, 2, 7]), np.float32([3, 2, 0.5])
    assert_allclose(apply(cpu.tensor(a), cpu.tensor(b)), apply(a, b), rtol=1e-5)
    for number in (2, 1.5, np.float32(3), np.int64(2)):
        assert_allclose(apply(cpu.tensor(a), number).numpy(), apply(a, number), rtol=1e-5)
        assert_allclose(apply(number, cpu.tensor(a)).numpy(), apply(number, a), rtol=1e-5)


def test_the_other_operators_work_too(device):
    x = device.tensor([-1.0, 2.0])
    assert ((-x).tolist(), abs(x).tolist(), (x @ x).item()) == ([1, -2], [1, 2], 5)
    assert ((x > 0) & (x != 2)).tolist() == [False, False]
    assert (~(x > 0) | (x == 2)).tolist() == [True, True]
    assert {x: "found"}[x] == "found"
    with pytest.raises(rp.InvalidArgument, match="boolean"):
        ~device.tensor([1])
    for other in ("one", np.zeros(2)):
        with pytest.raises(TypeError):
            x * other


@pytest.mark.parametrize("compare", [operator.eq, operator.ne])
def test_a_comparison_with_another_kind_of_array_is_refused(cpu, compare):
    x = cpu.zeros([2])
    for operands in [(x, np.zeros(2)), (np.zeros(2), x), (x, [0, 0])]:
        with pytest.raises(TypeError, match="compared with a tensor or a number"):
            compare(*operands)
    assert compare(x, None) is compare(x, "zero") is compare(0, 1)


def test_the_type_of_a_number_decides_the_dtype(device):
    integers = device.tensor([1, 2], dtype=rp.int32)
    assert [(integers * number).dtype for number in (True, 2, 2.0)] == [
        rp.int32,
        rp.int32,
        rp.float32,
    ]
    assert (device.tensor(0) + ((1 << 60) + 1)).item() == (1 << 60) + 1


def test_a_view_sees_the_same_memory_in_another_layout(device):
    tensor = device.tensor([0, 1, 2, 3, 4, 5], dtype=rp.int32)
    layout = rp.Layout(rp.int32, [2, 2], [1, 3])
    view = tensor.view(layout, offset_bytes=4)
    assert (view.tolist(), view.layout, view.data()) == (
        [[1, 4], [2, 5]],
        layout,
        tensor.data() + 4,
    )
    assert (layout.element_count, layout.extent_bytes, layout.is_dense) == (4, 20, False)
    with pytest.raises(rp.InvalidArgument, match="a stride of zero or more for each axis"):
        rp.Layout(rp.int32, [2, 2], [1])


def test_a_tensor_is_copied_between_devices(device, cpu):
    assert cpu.tensor([1, 2]).to(device).to(cpu).tolist() == [1, 2]


def test_borrowed_memory_keeps_its_owner_for_as_long_as_a_tensor_is_over_it(cpu):
    values = np.float32([1, 2, 3])
    tail = cpu.borrow(values.ctypes.data, rp.Layout.dense([3]), owner=values)[1:]
    rp.assign(tail, 0)
    assert values.tolist() == [1, 0, 0]
    owner = weakref.ref(values)
    del values
    assert owner() is not None
    del tail
    assert owner() is None


class Lender:
    """An allocator of host memory."""

    def __init__(self):
        self.blocks = {}
        self.collector_was_on = False

    def allocate(self, size):
        self.collector_was_on |= gc.isenabled()
        block = np.empty(size + 256, dtype=np.uint8)
        address = -(-block.ctypes.data // 256) * 256
        self.blocks[address, size] = block
        return address

    def deallocate(self, address, size):
        del self.blocks[address, size]


def test_an_allocator_lends_the_memory_and_gets_it_all_back():
    lender = Lender()
    tensor = rp.Device.open("cpu", allocator=lender).tensor([1, 2])
    assert any(start <= tensor.data() < start + size for start, size in lender.blocks)
    assert gc.isenabled() and not lender.collector_was_on
    del tensor
    assert not lender.blocks


@pytest.mark.parametrize(
    ("allocate", "error"),
    [(lambda _: 0, rp.OutOfMemory), (lambda _: 1 // 0, ZeroDivisionError), (str, TypeError)],
)
def test_an_allocator_that_fails_raises(allocate, error):
    lender = Lender()
    lender.allocate = allocate
    with pytest.raises(error):
        rp.Device.open("cpu", allocator=lender).zeros([1])
