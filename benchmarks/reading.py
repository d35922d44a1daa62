"""Reading the bnlearn networks beside pyAgrum, and how the time grows with a file's size."""

import gzip
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import Row, main, reference_data, seconds

import numpy as np
import pyagrum

import pgm


def comparisons(quick: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield _networks(Path(folder), quick)
        yield from _growth(Path(folder), quick)


def _networks(folder: Path, quick: bool) -> Row:
    """Both read unpacked files. Ours is timed on all of them, pyAgrum on those it can parse."""
    ours = theirs = 0.0
    parsed = 0
    packed = sorted((reference_data() / "networks").glob("a*.bif.gz" if quick else "*.bif.gz"))
    for archive in packed:
        path = folder / archive.stem
        path.write_bytes(gzip.decompress(archive.read_bytes()))
        try:
            peer = pgm.formats.from_pyagrum(pyagrum.loadBN(str(path)))
        except pyagrum.GumException:
            pass
        else:
            _agree(pgm.read(path), peer)
            theirs += seconds(partial(pyagrum.loadBN, str(path)), budget=0.2)
            parsed += 1
        ours += seconds(partial(pgm.read, path), budget=0.2)
    return Row(f"read {len(packed)} BIF networks", ours, f"pyAgrum, {parsed} of them", theirs)


def _agree(ours: pgm.Model, theirs: pgm.Model) -> None:
    """To 1e-6, since aGrUM parses numbers as float32."""
    for mine, other in zip(ours.graph.factors, theirs.graph.factors, strict=True):
        key = f"{mine.scope[-1].name}.probabilities"
        table = theirs.parameters[key].transpose([other.scope.index(v) for v in mine.scope])
        np.testing.assert_allclose(ours.parameters[key], table, rtol=0, atol=1e-6)


def _growth(folder: Path, quick: bool) -> Iterator[Row]:
    """The time for each byte of a large file beside that of one a tenth of its size."""
    small = 10 if quick else 500
    models = [_ladder(small), _ladder(10 * small)]
    for format in pgm.formats.FORMATS:
        path, rates = folder / f"ladder.{format}", []
        for model in models:
            with warnings.catch_warnings(action="ignore", category=pgm.PgmWarning):
                pgm.write(model, path)
            tables = zip(model.parameters.values(), pgm.read(path).parameters.values(), strict=True)
            assert all(np.array_equal(written, read) for written, read in tables)
            rates.append(1e9 * seconds(partial(pgm.read, path)) / path.stat().st_size)
        work = f"read {10 * small:,} nodes as {format}"
        yield Row(work, rates[1], f"pgm, {small:,} nodes", rates[0], "ns a byte")


def _ladder(length: int) -> pgm.Model:
    rng = np.random.default_rng(0)
    variables = [pgm.Discrete(f"x{number}", 4) for number in range(length)]
    factors = []
    for number, child in enumerate(variables):
        parents = variables[max(number - 2, 0) : number]
        table = rng.dirichlet(np.ones(4), [4] * len(parents))
        factors.append(pgm.conditional(child, pgm.Table(table), switch=parents))
    return pgm.Model(pgm.Graph(factors))


if __name__ == "__main__":
    main(comparisons)
