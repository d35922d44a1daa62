"""Every Python block and every `$ pgm` line of the manual runs, and prints what the page shows."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# A text block straight after a Python block is its output.
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```(?:\n\n```text\n(.*?)^```)?", re.M | re.S)
COMMAND = re.compile(r"^\$ (pgm [^\n]*)\n(.*?)(?=^\$ |\Z)", re.M | re.S)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_code_blocks_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    namespace = {"__name__": "manual"}
    for language, code, shown in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
            printed = capsys.readouterr().out
            if shown or page.name == "tutorial.md":
                assert printed.split() == shown.split(), printed
            continue
        for command, output in COMMAND.findall(code):
            line = f"{shlex.quote(sys.executable)} -m {command}"
            result = subprocess.run(line, shell=True, capture_output=True, text=True)
            assert result.returncode == 0, f"{command}\n{result.stderr}"
            assert not output or result.stdout.split() == output.split(), result.stdout
