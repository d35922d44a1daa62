"""A new process with an empty kernel cache, in CPU time, beside a whole script for hmmlearn."""

import os
import re
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import Row, main

LEVELS = """
import numpy as np
y = np.random.default_rng(0).normal(np.repeat([0, 3, 0], 100))[:, None]
"""
PEER = f"""{LEVELS}
import hmmlearn.hmm
hmmlearn.hmm.GaussianHMM(2, random_state=0).fit(y)
"""
HMM = f"""{LEVELS}
import pgm_models
hmm = pgm_models.GaussianHMM(2, random_state=0).fit(y)
print(hmm.means_.tolist(), hmm.transmat_.tolist(), hmm.predict(y).tolist())
"""
KALMAN = """
import numpy as np, pgm, pgm_models
y = np.random.default_rng(0).normal(size=(2, 300, 2))
frame = {"y": 0.3 * y[0].cumsum(axis=0) + y[1]}
fit = pgm.em(pgm_models.linear_dynamical_system(2, 2), frame, lengths=[300], rng=0)
print(pgm.JunctionTree(fit.model).query_sequence(frame)["x"].mean.tolist())
"""
GIBBS = """
import numpy as np, pgm
print(np.asarray(pgm.Gibbs(pgm.read("asia"), rng=0).query({"xray": "yes"})["lung"]).tolist())
"""
README = (Path(__file__).parent.parent / "README.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"^```python\n(.*?)^```", README, re.MULTILINE | re.DOTALL)
JOBS = {
    "a query on Asia": ["-m", "pgm", "infer", "asia", "-e", "smoke=yes", "--format", "json"],
    "fit and decode a 300-step HMM": ["-c", HMM],
    "fit and smooth a 300-step Kalman filter": ["-c", KALMAN],
    **{f"the README's example {n}": ["-c", code] for n, code in enumerate(EXAMPLES, 1)},
    "Gibbs sampling on Asia": ["-c", GIBBS],
}


def run(arguments: list[str], cache: Path) -> tuple[float, str]:
    """The CPU time of a process with its children, and what it printed."""
    # An installed package has its bytecode, so both sides keep theirs.
    settings = os.environ | {
        "NUMBA_CACHE_DIR": str(cache),
        "NUMBA_CACHE_LOCATOR_CLASSES": "",
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(cache.with_name("bytecode")),
    }
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run([sys.executable, *arguments], env=settings, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, done.stdout.decode()


def comparisons(quick: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        full, peer = Path(folder, "full"), "hmmlearn's script"
        theirs = min(run(["-c", PEER], full)[0] for _ in range(1 if quick else 3))
        jobs = dict(list(JOBS.items())[:1]) if quick else JOBS
        if not quick:
            run(["-c", "import numba, networkx, pgm.cli.application"], full)
            yield Row("`pgm compile`", run(["-m", "pgm", "compile"], full)[0], peer, theirs)
        for number, (work, arguments) in enumerate(jobs.items()):
            files = set(full.rglob("*"))
            warm = run(arguments, full)[1]
            assert quick or set(full.rglob("*")) == files, f"`pgm compile` did not prepare {work}"
            ours, cold = run(arguments, Path(folder, str(number)))
            assert cold == warm, f"{work} differs cold and warm"
            yield Row(work, ours, peer, theirs)


if __name__ == "__main__":
    main(comparisons)
