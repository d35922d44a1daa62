"""An HMM is a Boltzmann chain whose weights are its log probabilities."""

import numpy as np

import pgm
import pgm_models

tables = {
    "start": [0.6, 0.4],
    "transitions": [[0.9, 0.1], [0.3, 0.7]],
    "emissions": [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]],
}
weights = {name: np.log(table) for name, table in tables.items()}
hmm = pgm.Model(pgm_models.categorical_hmm(2, 3, **tables))
chain = pgm.Model(pgm_models.boltzmann_chain(2, 3, **weights))

report = pgm.verify.equivalent(hmm, chain, steps=20)
print(report)
assert report
assert np.isclose(pgm.JunctionTree(chain.unroll(20)).log_evidence(), 0)  # Z is 1

# Energies are minus the log probabilities. Mistake them for weights, and the check says where.
energies = {name: -value for name, value in weights.items()}
mistake = pgm.verify.equivalent(
    hmm, pgm.Model(pgm_models.boltzmann_chain(2, 3, **energies)), steps=2
)
print(mistake)
assert mistake.verdict == "different" and mistake.counterexample

for name, model in {"hmm": hmm, "chain": chain}.items():
    pgm.draw.graph(model, observed=["y"]).save(f"twin-{name}.dot")
