"""Damaged and oversized files give a PgmError with a line, quickly and in little memory."""

import gzip
import io
import os
import random
import re
import tracemalloc
import warnings

import pytest

import pgm
from formats_support import copied, hybrid_model, intricate_model, read_text
from pgm.formats import limits

MUTANTS = 10 * int(os.environ.get("PGM_EXAMPLES", "30"))
INSERTS = [
    *(bytes([mark]) for mark in b"(){}[]<>\"';,|=%*/&#\\-_. \n\0\xff"),
    *b"0 1 -1 1e999 1e308 nan 99999999999 0.5 /* <!-- \xd9\xa3".split(),
    *b"table default null true [] {}".split(),
]
NOISY = b"""<smile><nodes>
<cpt id="a"><state id="x"/><state id="y"/><probabilities>0.5 0.5</probabilities></cpt>
<noisymax id="b"><state id="x"/><state id="y"/><parents>a</parents><strengths>1 0</strengths>
<parameters>0.9 0.1 0 1 0.2 0.8</parameters></noisymax>
<deterministic id="c"><state id="x"/><state id="y"/><parents>a b</parents>
<resultingstates>x y y x</resultingstates></deterministic></nodes>
<extensions><genie><node id="a"><position>1 2 3 4</position></node></genie></extensions></smile>"""


def mutated(tokens, rng):
    tokens = list(tokens)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, other = rng.randrange(len(tokens) + 1), rng.choice(tokens or [b""])
        end = rng.choice([at, at + 1, at + 1, at + 1, at + rng.randrange(9), len(tokens)])
        tokens[at:end] = rng.choice([[], [other], [rng.choice(INSERTS)], tokens[at:end] * 2])
    return b"".join(tokens)


def fuzz(path, content, read):
    rng, refusals = random.Random(0), 0
    tokens = re.findall(rb"[\w.]+|.", content, re.DOTALL)
    for _ in range(MUTANTS):
        # Some file systems flush a file that is rewritten in place.
        path.unlink(missing_ok=True)
        path.write_bytes(mutated(tokens, rng))
        try:
            with warnings.catch_warnings(action="error"):
                warnings.simplefilter("ignore", pgm.PgmWarning)
                read(path)
        except pgm.PgmError as error:
            assert re.search(r", line \d+: ", str(error)), path.read_bytes()
            refusals += 1
    assert 0 < refusals < MUTANTS


@pytest.mark.parametrize(
    ("extension", "build"),
    [
        *((e, lambda: pgm.read("asia")) for e in ("bif", "uai", "net", "xml", "xdsl", "pgm")),
        ("net", hybrid_model),
        ("pgm", intricate_model),
    ],
)
def test_mutated_models(tmp_path, extension, build):
    path = tmp_path / f"m.{extension}"
    copied(build(), path)
    fuzz(path, path.read_bytes(), pgm.read)


def test_mutated_genie_nodes(tmp_path):
    fuzz(tmp_path / "m.xdsl", NOISY, pgm.read)


@pytest.mark.parametrize(
    ("content", "read"),
    [
        (b"1\n2 2 0 7 1", pgm.formats.read_evidence),
        (b'{"smoke": "yes",\n "xray": [0.2, 0.8]}', pgm.formats.read_evidence),
        (b"MAR\n8" + b" 2 0.5 0.5" * 8, pgm.formats.read_result),
        (b"MMAP\n2 3 1 0 0", pgm.formats.read_result),
    ],
)
def test_mutated_evidence_and_results(tmp_path, content, read):
    model = pgm.read("asia")
    fuzz(tmp_path / "file", content, lambda path: read(path, model))


def wide_bif(parents):
    names = [f"v{number}" for number in range(parents)]
    kind = "type discrete [ 2 ] { a, b };"
    declared = "".join(f"variable {name} {{ {kind} }}\n" for name in [*names, "c"])
    return f"{declared}probability ( c | {', '.join(names)} ) {{ default 0.5, 0.5; }}"


def saved_with(variable, factors=""):
    return f"""{{"format": "pgm", "version": 1, "kind": "graph", "name": "",
    "variables": [{variable}], "parameters": [{{"key": "k"}}], "factors": [{factors}],
    "initial": [], "labels": {{}}, "positions": {{}}}}"""


OVERSIZED = {
    "wide.bif": wide_bif(40),
    "states.uai": "MARKOV 1 4000000000 0",
    "all-states.uai": f"MARKOV 100 {'1000000 ' * 100} 0",
    "table.uai": f"MARKOV 40 {'2 ' * 40} 1 40 {' '.join(map(str, range(40)))} {2**40} 1 1",
    "deep.net": "node a { states = " + "(" * 100_000,
    "deep.xml": "<BIF>" + "<a>" * 100_000,
    "deep.pgm": '{"a": ' + "[" * 100_000,
    "plate.pgm": saved_with(
        '{"name": "s", "kind": "discrete", "states": ["0"], "plate": [1000000, 1000000]}'
    ),
    "block.pgm": saved_with(
        '{"name": "y", "kind": "real", "dim": 1000000, "columns": []}',
        """{"family": {"name": "LinearGaussian", "settings": {}}, "children": ["y"],
        "switches": [], "inputs": [], "parameters": {}}""",
    ),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_limits_refuse_before_allocating(tmp_path, name):
    tracemalloc.start()
    try:
        with pytest.raises(pgm.FormatError, match=r"line \d+: .*(limit|from 1 to 1048576)"):
            read_text(tmp_path, name, OVERSIZED[name])
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_a_gzip_bomb_is_measured_without_being_kept(tmp_path):
    member = gzip.compress(b" " * (1 << 24))
    (tmp_path / "m.bif.gz").write_bytes(member * (1 + (limits.MAX_FILE_BYTES >> 24)))
    tracemalloc.start()
    try:
        with pytest.raises(pgm.FormatError, match="512 MiB"):
            pgm.read(tmp_path / "m.bif.gz")
        assert tracemalloc.get_traced_memory()[1] < 60e6
    finally:
        tracemalloc.stop()


def test_unreadable_files(tmp_path):
    contents = {
        "cut short": gzip.compress(b"network n {}" * 99)[:-9],
        "empty": b" \n",
        "archive": b"PK\x03\x04\x14\0\0\0",
        "Neither the name nor the content": b"hello",
    }
    for message, content in contents.items():
        (tmp_path / "m").write_bytes(content)
        with pytest.raises(pgm.FormatError, match=message):
            pgm.read(tmp_path / "m")
    for path in (tmp_path, tmp_path / "missing.bif"):
        with pytest.raises(pgm.FormatError, match="Cannot read"):
            pgm.read(path)


@pytest.mark.parametrize(
    "doctype", ['[<!ENTITY e "hidden">]', '[<!ENTITY e SYSTEM "{text}">]', 'SYSTEM "{dtd}"']
)
@pytest.mark.parametrize("use", ['<cpt id="&e;"/>', "&e;"])
def test_entities_are_never_expanded_or_fetched(tmp_path, doctype, use):
    (tmp_path / "text").write_text("hidden")
    (tmp_path / "dtd").write_text('<!ENTITY e "hidden">')
    doctype = doctype.format(text=(tmp_path / "text").as_uri(), dtd=(tmp_path / "dtd").as_uri())
    with pytest.raises(pgm.FormatError, match=r"line 1: .*entity") as refusal:
        read_text(
            tmp_path, "m.xdsl", f"<!DOCTYPE smile {doctype}><smile><nodes>{use}</nodes></smile>"
        )
    assert "hidden" not in str(refusal.value)


@pytest.mark.parametrize("path", [None, 3, b"asia.bif", io.StringIO("network n {}")])
def test_what_is_not_a_path_is_refused(path):
    model = pgm.read("asia")
    for call in (
        pgm.read,
        lambda path: pgm.write(model, path),
        lambda path: pgm.formats.read_evidence(path, model),
    ):
        with pytest.raises(pgm.FormatError, match="path"):
            call(path)
