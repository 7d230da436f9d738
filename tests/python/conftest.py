"""Runs a test on each kind of device. A CUDA case skips only on a machine without a GPU."""

import os

import pytest

import reprise

# JAX would otherwise take most of a GPU's memory at once.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def gpu_name() -> str:
    """The name of the first GPU, for a test that needs one. One that does not work fails."""
    if len(reprise.list_devices()) == 1:
        with pytest.raises(reprise.DeviceUnavailable) as refusal:
            reprise.Device.open("cuda")
        pytest.skip(str(refusal.value))
    return "cuda:0"


@pytest.fixture(params=["cpu", "cuda"])
def device_name(request: pytest.FixtureRequest) -> str:
    """The name of the CPU and then of the first GPU, which PyTorch takes too."""
    return "cpu" if request.param == "cpu" else str(request.getfixturevalue("gpu_name"))


@pytest.fixture
def device(device_name: str) -> reprise.Device:
    return reprise.Device.open(device_name)


@pytest.fixture
def cpu() -> reprise.Device:
    return reprise.Device.open("cpu")


@pytest.fixture
def gpu(gpu_name: str) -> reprise.Device:
    return reprise.Device.open(gpu_name)
