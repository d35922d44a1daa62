"""Runs every benchmark, or those named, each in a fresh process. `--check` is passed on."""

import subprocess
import sys
from pathlib import Path

#: Every other file here is a suite.
SUITES = sorted({path.stem for path in Path(__file__).parent.glob("*.py")} - {"harness", "run"})

if __name__ == "__main__":
    flags = [argument for argument in sys.argv[1:] if argument.startswith("-")]
    for suite in [argument for argument in sys.argv[1:] if argument not in flags] or SUITES:
        print(f"\n## {suite}\n", flush=True)
        script = Path(__file__).with_name(f"{suite}.py")
        subprocess.run([sys.executable, str(script), *flags], check=True)
