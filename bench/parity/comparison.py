"""What both parity checks share: their options, the call of reprise-parity and the table."""

import argparse
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import torch


@dataclass(frozen=True)
class Finding:
    """One row of the table."""

    model: str
    quantity: str
    error: float
    tolerance: float
    remark: str


@dataclass(frozen=True)
class Reprise:
    """The program reprise-parity, and the device that it is to use."""

    program: Path
    device: str

    def run(self, *arguments: str | Path) -> None:
        """Runs it, and ends this process too if it fails."""
        status = subprocess.run([self.program, "--device", self.device, *arguments]).returncode
        if status != 0:
            sys.exit(f"parity: {self.program} failed with status {status}")


def make_parser(check: str, description: str) -> argparse.ArgumentParser:
    """Returns a parser of the options that every check has."""
    parser = argparse.ArgumentParser(f"scripts/parity {check}", description=description)
    parser.add_argument("--program", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    return parser


def use_full_float32() -> None:
    """Keeps PyTorch from rounding the operands of products and convolutions to TF32."""
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False


def report(findings: Iterable[Finding]) -> NoReturn:
    """Prints each finding as it comes, and exits with 1 if any is over its tolerance or NaN."""
    row = "{:<18} {:<13} {:>8} {:>9}  {:<4}  {}"
    print(row.format("model", "quantity", "error", "tolerance", "", "").rstrip(), flush=True)
    misses = 0
    for found in findings:
        agrees = found.error <= found.tolerance
        misses += not agrees
        figures = f"{found.error:.1e}", f"{found.tolerance:.1e}", "ok" if agrees else "MISS"
        print(row.format(found.model, found.quantity, *figures, found.remark), flush=True)
    sys.exit(f"parity: errors over their tolerance: {misses}" if misses else 0)
