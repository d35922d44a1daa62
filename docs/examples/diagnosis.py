"""Read a network from a file, weigh the findings, and choose the next test."""

from pathlib import Path

import numpy as np

import pgm
from pgm import queries

Path("printer.bif").write_text("""
network printer {}
variable toner { type discrete [2] { low, fine }; }
variable drum { type discrete [2] { worn, fine }; }
variable light { type discrete [2] { on, off }; }
variable streaks { type discrete [2] { yes, no }; }
variable faint { type discrete [2] { yes, no }; }
probability (toner) { table 0.1, 0.9; }
probability (drum) { table 0.05, 0.95; }
probability (light | toner) { (low) 0.9, 0.1; (fine) 0.02, 0.98; }
probability (streaks | drum) { (worn) 0.6, 0.4; (fine) 0.1, 0.9; }
probability (faint | toner, drum) {
  (low, worn) 0.98, 0.02; (low, fine) 0.9, 0.1; (fine, worn) 0.8, 0.2; (fine, fine) 0.01, 0.99;
}
""")
model = pgm.read("printer.bif")
engine = pgm.JunctionTree(model)

findings = {"faint": "yes"}
first = engine.query(findings)
print(first)
assert first["toner"]["low"] > first["drum"]["worn"] > 0.25

# What best reveals the toner's state? The drum itself cannot be inspected.
information = queries.mutual_information(engine, "toner", findings)
assert max(["light", "streaks"], key=information.get) == "light"

# The light is on, and low toner explains the fault away: the drum is nearly back at its prior.
assert engine.query(findings | {"light": "on"})["drum"]["worn"] < 0.07

# Had it been off, the drum would be the best explanation.
findings["light"] = "off"
best = queries.marginal_map(engine, ["toner", "drum"], findings)
assert best.assignment == {"toner": "fine", "drum": "worn"}
assert np.isclose(engine.log_evidence(findings | best.assignment), best.log_probability)
pgm.draw.graph(model, evidence=findings).save("diagnosis.dot")
