"""Test your own inference code on random networks, against enumeration."""

from functools import partial

import numpy as np

import pgm


class Einsum:
    """Every marginal of a Bayesian network, by one tensor contraction each."""

    def __init__(self, model, normalize=True):
        self.variables, self.normalize, self.operands = model.variables, normalize, []
        for scope, log_table in pgm.verify.factor_tables(model):
            self.operands += [np.exp(log_table), [self.variables.number(v.name) for v in scope]]

    def query(self, evidence):
        axis, operands = self.variables.number, list(self.operands)
        for name, state in evidence.items():
            operands += [np.equal(self.variables[name].states, state), [axis(name)]]
        sums = {name: np.einsum(*operands, [axis(name)]) for name in self.variables.names}
        return {name: p / p.sum() if self.normalize else p for name, p in sums.items()}


networks = pgm.strategies.bayesian_networks(min_states=2, extreme=False)
print(pgm.verify.check_engine(Einsum, networks, soft=False, examples=50))

# This bug hides until there is evidence. The check finds it, and shrinks it to one variable.
try:
    pgm.verify.check_engine(partial(Einsum, normalize=False), networks, soft=False)
except pgm.verify.CheckError as failure:
    print(failure)
    assert len(failure.example["model"].variables.names) == 1 and failure.example["evidence"]
else:
    raise AssertionError("The bug went unnoticed.")
