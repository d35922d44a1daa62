"""Every Python block and every `$ pgm` line of the manual runs, and prints what the page shows."""

import re
import shlex
from pathlib import Path

import pytest

from cli_support import command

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
        for line, output in COMMAND.findall(code):
            result = command(*shlex.split(line)[1:])
            assert result.status == 0, f"{line}\n{result.err}"
            assert not output or result.out.split() == output.split(), result.out
