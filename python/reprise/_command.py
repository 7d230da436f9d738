"""The `reprise` command, which hands over to the program that the wheel holds."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).with_name("bin") / "reprise"
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, ["reprise", *sys.argv[1:]])
