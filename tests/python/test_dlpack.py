"""Tensors from and to NumPy, PyTorch, JAX and CuPy, without a copy."""

import weakref

import numpy as np
import pytest
import torch

import reprise as rp

CPU, CUDA = (1, 0), (2, 0)


def live_bytes(device):
    return device.memory().usage("activations").live_bytes


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "int64", "uint8", "bool"])
def test_numpy_shares_memory_both_ways(cpu, dtype):
    array = np.zeros([3, 4], dtype=dtype)
    tensor = rp.from_dlpack(cpu, array[1:, ::2].T)
    tensor[1, 0] = True
    assert np.argwhere(array).tolist() == [[1, 2]]
    back = np.from_dlpack(tensor)
    assert (back.dtype, back.shape, back.ctypes.data) == (dtype, (2, 2), array[1:].ctypes.data)
    assert back.tolist() == tensor.tolist() == array[1:, ::2].T.tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool])
def test_pytorch_shares_memory_both_ways(device, dtype):
    theirs = torch.zeros(3, 4, dtype=dtype, device=device.id)
    tensor = rp.from_dlpack(device, theirs.T[1:])
    tensor[0, 2] = True
    back = torch.from_dlpack(tensor)
    assert (back.dtype, back.data_ptr()) == (dtype, theirs.T[1:].data_ptr())
    assert back.nonzero().tolist() == [[0, 2]]
    assert theirs.nonzero().tolist() == [[2, 1]]


def test_jax_shares_memory_both_ways(device):
    import jax

    place = jax.devices("cpu" if device.id == "cpu" else "gpu")[0]
    theirs = jax.numpy.arange(64, dtype="bfloat16", device=place)
    tensor = rp.from_dlpack(device, theirs)
    assert (tensor.dtype, tensor.data()) == (rp.bfloat16, theirs.unsafe_buffer_pointer())
    doubled = tensor * 2
    back = jax.numpy.from_dlpack(doubled)
    assert back.unsafe_buffer_pointer() == doubled.data()
    assert back.tolist() == list(range(0, 128, 2))
    assert device.tensor(theirs).dtype == rp.bfloat16


def test_cupy_shares_memory_both_ways(gpu):
    import cupy

    theirs = cupy.arange(6, dtype=cupy.float32).reshape(2, 3).T
    tensor = rp.from_dlpack(gpu, theirs)
    rp.assign(tensor, tensor + 1)
    back = cupy.from_dlpack(tensor)
    assert back.data.ptr == tensor.data() == theirs.data.ptr
    assert back.tolist() == [[1, 4], [2, 5], [3, 6]]


@pytest.mark.parametrize("own_stream", [False, True])
def test_each_side_waits_for_the_work_of_the_other(gpu, own_stream):
    def delay(context):
        with torch.cuda.stream(torch.cuda.ExternalStream(context.stream)):
            torch.cuda._sleep(100_000_000)

    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        # The first round loads the kernels, which itself waits for the device.
        for value in (1, 2):
            theirs = torch.zeros(1024, device="cuda")
            torch.cuda._sleep(100_000_000)
            theirs += value
            tensor = rp.from_dlpack(gpu, theirs) * 1
            gpu.exec("delay", delay, writes=[tensor])
            assert torch.from_dlpack(tensor * 3).sum().item() == 3 * 1024 * value


def test_a_device_runs_on_the_stream_that_it_is_lent(gpu_name):
    stream = torch.cuda.Stream()
    device = rp.Device.open(gpu_name, compute_stream=stream.cuda_stream)
    assert device.compute_stream == stream.cuda_stream
    assert (rp.from_dlpack(device, torch.ones(2, device="cuda")) + 1).tolist() == [2, 2]


def test_a_gpu_tensor_reaches_the_host_as_a_copy_and_takes_no_stream_zero(gpu):
    tensor = gpu.tensor([1, 2])
    assert tensor.__dlpack_device__() == CUDA
    assert np.from_dlpack(tensor, device="cpu").tolist() == [1, 2]
    with pytest.raises(BufferError):
        tensor.__dlpack__(dl_device=CPU, copy=False)
    with pytest.raises(ValueError, match="stream"):
        tensor.__dlpack__(stream=0)
    with pytest.raises(rp.InvalidArgument, match="on cpu, not on cuda:0"):
        rp.from_dlpack(gpu, np.zeros(2, dtype=np.float32))


def test_memory_lasts_for_as_long_as_the_other_side_holds_it(cpu):
    array = np.float32([1, 2])
    tensor, source = rp.from_dlpack(cpu, array), weakref.ref(array)
    del array
    result = np.from_dlpack(tensor + 1)
    assert source() is not None
    del tensor
    assert source() is None
    assert (result.tolist(), live_bytes(cpu)) == ([2, 3], 8)
    del result
    assert live_bytes(cpu) == 0


@pytest.mark.parametrize(
    ("max_version", "name"),
    [(None, "dltensor"), ((0, 8), "dltensor"), ((1, 0), "dltensor_versioned")],
)
def test_a_capsule_that_nobody_takes_gives_the_memory_back(device, max_version, name):
    capsule = device.zeros([2]).__dlpack__(max_version=max_version)
    assert f'"{name}"' in repr(capsule)
    assert live_bytes(device) == 8
    del capsule
    assert live_bytes(device) == 0


def test_a_consumer_may_ask_for_a_copy_but_not_for_a_stream_or_a_gpu(cpu):
    tensor = cpu.tensor([1, 2])
    assert tensor.__dlpack_device__() == CPU
    copy = np.from_dlpack(tensor, copy=True)
    assert copy.tolist() == [1, 2] and copy.ctypes.data != tensor.data()
    assert np.from_dlpack(tensor, device="cpu", copy=False).ctypes.data == tensor.data()
    with pytest.raises(ValueError, match="stream"):
        tensor.__dlpack__(stream=1)
    with pytest.raises(BufferError):
        tensor.__dlpack__(dl_device=CUDA)


def test_read_only_memory_stays_so(cpu):
    tensor = rp.from_dlpack(cpu, np.broadcast_to(np.float32(1), [2]))
    assert (tensor + 1).tolist() == [2, 2]
    assert not np.from_dlpack(tensor).flags.writeable
    with pytest.raises(rp.Error, match="read-only"):
        tensor[0] = 5
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()


def test_a_producer_from_before_version_one_is_understood(device):
    class Old:
        tensor = device.tensor([1, 2])

        def __dlpack__(self, stream=None):
            return self.tensor.__dlpack__(stream=stream)

        def __dlpack_device__(self):
            return self.tensor.__dlpack_device__()

    assert rp.from_dlpack(device, Old()).data() == Old.tensor.data()


@pytest.mark.parametrize(
    ("make", "message"),
    [(lambda: np.zeros(2), "float64"), (lambda: np.float32([1, 2])[::-1], "stride")],
)
def test_an_array_that_is_refused_is_not_kept(cpu, make, message):
    array = make()
    source = weakref.ref(array)
    with pytest.raises(rp.InvalidArgument, match=message):
        rp.from_dlpack(cpu, array)
    del array
    assert source() is None


def test_what_has_no_memory_to_share_is_refused(cpu):
    with pytest.raises(TypeError, match="__dlpack__"):
        rp.from_dlpack(cpu, [1, 2])
    with pytest.raises(rp.InvalidState, match="being recorded"):
        cpu.record(lambda x: x.__dlpack__())(cpu.zeros([1]))
