"""The backend is found without being imported first."""

import subprocess
import sys

import torch

import reprise


def test_pytorch_is_imported_only_when_the_backend_is_asked_for() -> None:
    program = "import sys, reprise; assert 'torch' not in sys.modules; reprise.torch.profile"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_torch_compile_finds_the_backend_by_name(device_name: str) -> None:
    x = torch.ones(3, device=device_name)
    with reprise.torch.coverage() as coverage:
        assert torch.compile(lambda x: x * 2, backend="reprise")(x).tolist() == [2, 2, 2]
    assert coverage.lowered == {"aten::mul": 1}
