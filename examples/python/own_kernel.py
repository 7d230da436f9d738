"""A kernel of your own as a node of a step, with a gradient: CuPy's on a GPU, else NumPy's."""

import importlib
import sys
from collections.abc import Callable

import numpy as np

import reprise as rp

Kernel = Callable[[rp.Context, rp.Tensor, rp.Tensor], None]

SOURCE = """
extern "C" __global__ void softplus(const float* x, float* y, long long count) {
  const long long i = blockIdx.x * 256LL + threadIdx.x;
  if (i < count) y[i] = fmaxf(x[i], 0.0f) + log1pf(expf(-fabsf(x[i])));
}
"""


def cupy_softplus() -> Kernel:
    cupy = importlib.import_module("cupy")
    kernel = cupy.RawKernel(SOURCE, "softplus")
    kernel.compile()  # Now, and not while a replay is being captured.

    def launch(context: rp.Context, x: rp.Tensor, y: rp.Tensor) -> None:
        count = x.layout.element_count
        with cupy.cuda.ExternalStream(context.stream):
            arrays = cupy.from_dlpack(context.read(x)), cupy.from_dlpack(context.write(y))
            kernel(((count + 255) // 256,), (256,), (*arrays, np.int64(count)))

    return launch


def numpy_softplus(context: rp.Context, x: rp.Tensor, y: rp.Tensor) -> None:
    np.logaddexp(np.from_dlpack(context.read(x)), 0, out=np.from_dlpack(context.write(y)))


def softplus(kernel: Kernel, x: rp.Tensor) -> rp.Tensor:
    def forward(x: rp.Tensor) -> rp.Tensor:
        y = x.device.empty(x.shape)
        x.device.exec("kernel", lambda c: kernel(c, x, y), reads=[x], writes=[y], capturable=True)
        return y

    def backward(call: rp.BackwardArguments) -> rp.Tensor:
        gradient: rp.Tensor = call.output_gradients[0]
        return gradient * rp.sigmoid(call.inputs[0])

    return rp.custom_op("softplus", [rp.contiguous(x)], forward, backward)[0]


def fit() -> float:
    """Finds the numbers whose softplus is 2, and returns the last loss."""
    device = rp.Device.open("auto")
    kernel = numpy_softplus if device.id == "cpu" else cupy_softplus()
    x = rp.parameter(device, "x", [4096])
    optimizer = rp.Sgd([x], rate=0.5)

    @device.record
    def step() -> rp.Tensor:
        loss = rp.sum((softplus(kernel, x) - 2) ** 2)
        optimizer.step(rp.gradients(loss, [x]))
        return loss

    profiler = rp.Profiler(step)
    for _ in range(50):
        loss = step()
    print(profiler.report().table())
    return loss.item()


if __name__ == "__main__":
    loss = fit()
    print(f"loss {loss:.2g}")
    sys.exit(0 if loss < 1e-6 else 1)
