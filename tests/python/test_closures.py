"""Python callables as nodes. Those for a GPU launch kernels of CuPy, Triton and PyTorch."""

import threading
import traceback
import weakref

import numpy as np
import pytest

import reprise as rp


def between_ops(device, launch, **options):
    """Replays (x + 1) * 2 + 1, where `launch(context, x, y)` doubles, and returns its profile."""

    @device.record
    def step(x):
        x, y = x + 1, device.empty(x.shape)
        device.exec(
            "double", lambda context: launch(context, x, y), reads=[x], writes=[y], **options
        )
        return y + 1

    profiler = rp.Profiler(step, warm_up=0)
    for first in range(4):
        values = np.arange(first, first + 256, dtype=np.float32)
        assert step(device.tensor(values)).tolist() == (2 * values + 3).tolist()
    node = profiler.report().nodes[1]
    assert (node.name, node.op) == ("double", "closure")
    assert node.source.startswith("test_closures.py:")
    assert node.time.alone.median > 0


@pytest.mark.parametrize("capturable", [False, True])
def test_numpy_is_recorded_and_timed_as_a_node(cpu, capturable):
    def double(context, x, y):
        scratch = np.from_dlpack(context.scratch).view(np.float32)
        np.multiply(np.from_dlpack(context.read(x)), 2, out=scratch)
        np.from_dlpack(context.write(y))[:] = scratch

    between_ops(cpu, double, capturable=capturable, scratch_bytes=1024)


@pytest.mark.parametrize("capturable", [False, True])
def test_a_cupy_kernel_is_recorded_and_timed_as_a_node(gpu, capturable):
    import cupy

    def double(context, x, y):
        with cupy.cuda.ExternalStream(context.stream):
            x, y = cupy.from_dlpack(context.read(x)), cupy.from_dlpack(context.write(y))
            cupy.add(x, x, out=y)

    ones = cupy.ones(256, dtype=cupy.float32)
    cupy.add(ones, ones, out=cupy.empty_like(ones))  # Compiles the kernel outside any capture.
    between_ops(gpu, double, capturable=capturable)


def test_a_triton_kernel_is_recorded_and_timed_as_a_node(gpu):
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def kernel(x, y):
        offsets = tl.arange(0, 256)
        tl.store(y + offsets, 2 * tl.load(x + offsets))

    def double(context, x, y):
        with torch.cuda.stream(torch.cuda.ExternalStream(context.stream)):
            kernel[(1,)](context.read(x), context.write(y))

    x, y = gpu.zeros([256]), gpu.empty([256])
    gpu.exec("compile", lambda context: double(context, x, y), reads=[x], writes=[y])
    between_ops(gpu, double, capturable=True)


def test_a_pytorch_op_is_recorded_and_timed_as_a_node(device):
    import torch

    def double(context, x, y):
        stream = torch.cuda.ExternalStream(context.stream) if context.stream else None
        with torch.cuda.stream(stream):
            torch.mul(
                torch.from_dlpack(context.read(x)), 2, out=torch.from_dlpack(context.write(y))
            )

    between_ops(device, double)


def test_a_context_gives_what_was_declared_during_the_call_alone(device):
    x, other = device.zeros([2, 3]), device.zeros([1])
    contexts = []

    def closure(context):
        contexts.append(context)
        array = context.read(x[:, 1])
        assert (array.data_ptr(), array.layout) == (address + 4, rp.Layout(rp.float32, [2], [3]))
        assert (array.dtype, context.stream) == (rp.float32, device.compute_stream)
        with pytest.raises(rp.InvalidArgument, match="not among its declared writes"):
            context.write(x)
        with pytest.raises(rp.InvalidArgument, match="not among its declared reads"):
            context.read(other)
        with pytest.raises(BufferError):
            array.__dlpack__(copy=True)

    address = x.data()
    device.exec("look", closure, reads=[x])
    with pytest.raises(rp.InvalidState, match="only during"):
        contexts[0].read(x)


def test_numpy_cannot_write_what_a_closure_only_reads(cpu):
    x = cpu.zeros([2])
    with pytest.raises(ValueError, match="read-only"):
        cpu.exec("fill", lambda context: np.from_dlpack(context.read(x)).fill(1), reads=[x])


@pytest.mark.parametrize("kind", [KeyError, KeyboardInterrupt])
@pytest.mark.parametrize("capturable", [False, True])
@pytest.mark.parametrize("recorded", [False, True])
def test_an_exception_in_a_closure_reaches_the_caller_as_itself(device, kind, capturable, recorded):
    failures = [error := kind("from the closure")]

    def closure(_):
        if failures:
            raise failures.pop()

    def body(x):
        device.exec("fail", closure, writes=[x], capturable=capturable)
        return x + 1

    step = device.record(body) if recorded else body
    with pytest.raises(kind) as caught:
        step(device.tensor(1))
    assert caught.value is error
    assert traceback.extract_tb(error.__traceback__)[-1].name == "closure"
    assert step(device.tensor(1)).item() == 2


def test_closures_run_side_by_side_and_may_raise_on_any_thread(cpu):
    both = threading.Barrier(2, timeout=20)
    caller = threading.get_ident()

    def meet(_):
        both.wait()
        if threading.get_ident() != caller:
            raise KeyError("from another thread")

    @cpu.record
    def step(*tensors):
        for tensor in tensors:
            cpu.exec("meet", meet, writes=[tensor], capturable=True)

    with pytest.raises(KeyError, match="from another thread"):
        step(cpu.zeros([1 << 20]), cpu.zeros([1 << 20]))


def test_a_closure_states_its_flops(device):
    step = device.record(lambda x: device.exec("work", lambda _: None, writes=[x], flops=12345))
    profiler = rp.Profiler(step, warm_up=0)
    step(device.zeros([4]))
    assert [node.flops for node in profiler.report().nodes] == [12345]
    with pytest.raises(ValueError, match='not "float64"'):
        device.exec("work", lambda _: None, flops=1, arithmetic="float64")


def test_a_closure_is_dropped_with_its_plan(device):
    closures = weakref.WeakSet()

    def body(x):
        closures.add(closure := lambda _: x)
        device.exec("nothing", closure, writes=[x])

    step = device.record(body, max_plans=2)
    for size in range(1, 5):
        step(device.zeros([size]))
    assert len(closures) == 2
    del step
    assert not closures


@pytest.mark.parametrize("recorded", [False, True])
def test_a_custom_op_has_the_gradient_that_it_is_given(device, recorded):
    def backward(call):
        assert call.wanted == [True, False]
        assert call.output_gradients[1] is None
        return call.output_gradients[0] * call.inputs[1] + call.outputs[0], None

    def body(x, y):
        x = rp.track_gradient(x)
        total, _ = rp.custom_op("odd", [x, y], lambda a, b: (a + b, a > b), backward)
        return rp.gradients(total * 2, [x])[0]

    step = device.record(body) if recorded else body
    assert step(device.tensor(1.0), device.tensor(10.0)).item() == 31
