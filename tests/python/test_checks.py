"""Indices out of range, the checking modes, and their exceptions."""

import numpy as np
import pytest

import reprise as rp


def test_a_label_out_of_range_raises_once_and_names_its_line(device: rp.Device) -> None:
    step = device.record(lambda logits, labels: rp.cross_entropy(logits, labels))
    logits = device.zeros([2, 4])
    loss = step(logits, device.tensor([0, 4]))
    message = r"cross_entropy \(test_checks.py:\d+\): label 4 is outside \[0, 4\)"
    with pytest.raises(rp.IndexOutOfRange, match=message) as caught:
        loss.item()
    assert isinstance(caught.value, IndexError)
    assert step(logits, device.tensor([0, 3])).item() == pytest.approx(np.log(4))


def test_an_export_of_a_spoiled_result_raises(cpu: rp.Device) -> None:
    for export in (np.from_dlpack, rp.Tensor.numpy):
        rows = rp.embedding(cpu.tensor([9]), cpu.zeros([2, 2]))
        with pytest.raises(rp.IndexOutOfRange, match="index 9"):
            export(rows)


def test_the_finite_check_names_the_op(device_name: str) -> None:
    device = rp.Device.open(device_name, checks=rp.Checks(finite=True))
    with pytest.raises(rp.CheckFailed, match=r"log.*test_checks.py.*an infinity"):
        rp.log(device.zeros([2]))
    unchecked = rp.Device.open(device_name, checks=rp.Checks(faults=True, closures=True))
    assert rp.log(unchecked.zeros([1])).item() == -np.inf


def test_an_unknown_check_is_refused(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("REPRISE_CHECKS", "everything")
    with pytest.raises(rp.InvalidArgument, match='REPRISE_CHECKS has "everything"'):
        rp.Device.open("cpu")


def test_a_lost_device_is_caught_as_a_backend_error() -> None:
    assert issubclass(rp.DeviceLost, rp.BackendError)
    assert issubclass(rp.CommunicationError, rp.Error)


def test_random_sequences_of_one_seed_differ(device_name: str) -> None:
    def draw(sequence: int) -> list[float]:
        x = rp.Device.open(device_name, seed=1, random_sequence=sequence).empty([4])
        rp.fill_uniform(x)
        return list(x.numpy())

    assert draw(1) == draw(1) != draw(0)
