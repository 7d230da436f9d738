"""Runs one stage on PyTorch's memory and stream.

The host's time for each tensor decides the speed of a small model's step, so a call does little
more than allocate the results and compare strides and addresses with those of the last call.
"""

import operator
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor
from torch._C._dynamo.guards import _empty_strided_cpu, _empty_strided_cuda

import reprise as rp
from reprise.torch import _profiling
from reprise.torch._devices import Settings, open_device, tf32_switches
from reprise.torch._forms import DTYPES, known_form
from reprise.torch._recording import Body

Strides = tuple[int, ...]


class Replay:
    """A stage, with a program for each stream, setting and set of strides that it meets."""

    def __init__(self, body: Body, device: torch.device) -> None:
        self._body = body
        self._device = device
        self._tf32_switches = tf32_switches(body.nodes)
        self._element_sizes = [known_form(node).dtype.itemsize for node in body.inputs]
        self._programs: dict[tuple[Settings, tuple[Strides, ...]], _BorrowingProgram] = {}

    def run(self, *inputs: Tensor) -> list[Tensor]:
        """Returns the stage's results, in new memory."""
        if any(map(operator.mod, map(Tensor.data_ptr, inputs), self._element_sizes)):
            return self._run_on_aligned_copies(inputs)
        return self._run(inputs)

    def _run_on_aligned_copies(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        warnings.warn(
            "Reprise copies tensors at each call that are not aligned to their dtype, as weights "
            "mapped from a file can be. A copy.deepcopy of the model has aligned ones.",
            stacklevel=1,
        )
        copies = [x.clone() if x.data_ptr() % x.itemsize else x for x in inputs]
        results = self._run(copies)
        for node, x, copy in zip(self._body.inputs, inputs, copies, strict=True):
            if copy is not x and node in self._body.written:
                x.data.copy_(copy)
        return results

    def _run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        with torch.accelerator.device_index(self._device.index):
            settings = Settings.current(self._device, self._tf32_switches)
            key = (settings, tuple(map(Tensor.stride, inputs)))
            program = self._programs.get(key)
            if program is None:
                program = self._programs[key] = _BorrowingProgram(self._body, settings, inputs)
            return program.run(inputs)


class _BorrowingProgram:
    def __init__(self, body: Body, settings: Settings, inputs: Sequence[Tensor]) -> None:
        if settings.device.type == "cuda":
            # Autograd's thread has no CUDA context before such a call, and libraries expect one.
            torch.cuda.current_stream().query()
        device = open_device(settings)
        result_layouts: list[rp.Layout] = []

        def record(*tensors: rp.Tensor) -> list[rp.Tensor]:
            results = body.issue(device, tensors)
            result_layouts[:] = [result.layout for result in results]
            return results

        self._device = device
        self._is_on_cpu = settings.device.type == "cpu"
        self._input_count = len(inputs)
        self._layouts = [rp.Layout(DTYPES[x.dtype], x.shape, x.stride()) for x in inputs]
        self._program = device.record(record)
        self._program.plan([self._borrow(port, x.data_ptr()) for port, x in enumerate(inputs)])
        self._layouts += result_layouts
        # What a dropped program held goes back to PyTorch.
        device.release_idle_memory()

        self._allocate = (
            _empty_strided_cuda if settings.device.type == "cuda" else _empty_strided_cpu
        )
        self._results = []
        for result, layout in zip(body.results, result_layouts, strict=True):
            form = known_form(result.node)
            # Then the two differ only on axes of size 1.
            as_traced = result.needs_traced_strides and form.is_packed
            strides = form.strides if as_traced else layout.strides
            self._results.append((form.shape, strides, form.dtype))
        # The addresses of the last call, and the tensors over them. They own nothing.
        self._borrowed: tuple[list[int], list[rp.Tensor]] = ([], [])

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        allocate = self._allocate
        outputs = [allocate(shape, strides, dtype) for shape, strides, dtype in self._results]
        tensors = self._tensors_at(list(map(Tensor.data_ptr, (*inputs, *outputs))))
        _profiling.note_run(self._program)
        self._program.run_into(tensors[: self._input_count], tensors[self._input_count :])
        if self._is_on_cpu:
            self._device.wait()  # The work is done, so this only raises an index out of range.
        return outputs

    def _tensors_at(self, addresses: list[int]) -> list[rp.Tensor]:
        last, tensors = self._borrowed
        if addresses != last or not tensors:
            tensors = [
                tensors[port] if last and address == last[port] else self._borrow(port, address)
                for port, address in enumerate(addresses)
            ]
            self._borrowed = (addresses, tensors)
        return tensors

    def _borrow(self, port: int, address: int) -> rp.Tensor:
        return self._device.borrow(address, self._layouts[port])
