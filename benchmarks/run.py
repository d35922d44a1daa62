"""Runs every benchmark, or those named, each in a fresh process. `--check` is passed on."""

import subprocess
import sys
from pathlib import Path

SUITES = (
    "everyday", "networks", "circuits", "wide", "learning", "smoothing", "sampling", "supervised", "reading",
    "command_line", "equivalence", "limits",
)  # fmt: skip

if __name__ == "__main__":
    flags = [argument for argument in sys.argv[1:] if argument.startswith("-")]
    for suite in [argument for argument in sys.argv[1:] if argument not in flags] or SUITES:
        print(f"\n## {suite}\n", flush=True)
        script = Path(__file__).with_name(f"{suite}.py")
        subprocess.run([sys.executable, str(script), *flags], check=True)
