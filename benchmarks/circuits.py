"""Exact queries beside compiled-knowledge's arithmetic circuits, which need Python 3.12."""

import multiprocessing
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import Row, main

import numpy as np

import pgm
from networks import check, network_files, ours, per_query, workloads

#: A network whose circuit takes longer to compile is left out.
COMPILE_SECONDS = 60


def compiled(model: pgm.Model):
    """The peer's marginals program for a model, and its variables by name."""
    from ck.pgm import PGM
    from ck.pgm_circuit.marginals_program import MarginalsProgram
    from ck.pgm_compiler import DEFAULT_PGM_COMPILER, NamedPGMCompiler

    network = PGM()
    variables = {v.name: network.new_rv(v.name, v.states) for v in model.variables}
    for number, factor in enumerate(model.graph.factors):
        table = np.moveaxis(model.sets(number)["probabilities"].reshape(factor.sizes), -1, 0)
        scope = [variables[v.name] for v in (factor.scope[-1], *factor.scope[:-1])]
        network.new_factor(*scope).set_dense().set_flat(*table.ravel().tolist())
    program = MarginalsProgram(DEFAULT_PGM_COMPILER(network))
    # In version 4.2.7 the default compiler gives some networks, such as ALARM, a total of zero.
    if not np.isclose(program.z, 1):
        program = MarginalsProgram(NamedPGMCompiler.FE_MIN_FILL(network))
    return program, variables


def compare(path: Path, pipe) -> None:
    model = pgm.read(path)
    program, variables = compiled(model)
    pipe.send("compiled")

    def theirs(evidence: dict, names: list[str]) -> list[np.ndarray]:
        program.compute_conditioned(*[variables[name](state) for name, state in evidence.items()])
        return [program.result_for_rv(variables[name]) for name in names]

    ask, cases = partial(ours, pgm.JunctionTree(model)), workloads(model)["same leaves"]
    check(ask(*cases[0]), theirs(*cases[0]))
    pipe.send(per_query(cases, ask, theirs))


def comparisons(quick: bool) -> Iterator[Row]:
    if sys.version_info < (3, 12):
        print("compiled-knowledge needs Python 3.12: make bench PYTHON=python3.12", file=sys.stderr)
        return
    for name, path in network_files(quick):
        ours_end, child_end = multiprocessing.Pipe()
        child = multiprocessing.Process(target=compare, args=(path, child_end))
        child.start()
        child_end.close()
        try:
            if ours_end.poll(COMPILE_SECONDS) and ours_end.recv():
                own, other = ours_end.recv()
                yield Row(f"{name}, same leaves", own, "compiled-knowledge", other)
            else:
                print(f"{name}: the circuit did not compile in time", file=sys.stderr)
        except EOFError:
            print(f"{name}: the comparison failed, as shown above", file=sys.stderr)
        finally:
            child.kill()


if __name__ == "__main__":
    main(comparisons)
