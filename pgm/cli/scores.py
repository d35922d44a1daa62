"""The totals of `pgm predict --score`."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

import pgm
from pgm.arrays import safe_log
from pgm.cli.predictions import Predictor
from pgm.cli.rows import model_columns, sequence_lengths
from pgm.formats.tables.chunks import Chunk


def scores(predictor: Predictor, chunks: Iterable[Chunk]) -> dict[str, Any]:
    """The log-likelihood of all columns, and how well each hidden one is predicted."""
    graph, engine = predictor.model.graph, predictor.engine
    sums: dict[str, Counter[str]] = {name: Counter() for name in predictor.hidden}
    rows, total = 0, 0.0
    for chunk in (chunk for chunk in chunks if len(chunk.table)):
        lengths = sequence_lengths(graph, chunk, predictor.sequence)
        frame = chunk.table.select(list(model_columns(graph, chunk.table)))
        data = pgm.encode(graph, frame, lengths=lengths)
        rows, total = rows + data.rows, total + float(engine.log_likelihoods(data).sum())
        if not sums:
            continue
        given = chunk.table.select(list(predictor.given(chunk)))
        posterior = predictor.posterior(chunk, given, lengths)
        for name, own in sums.items():
            number, belief = graph.variables.number(name), np.asarray(posterior[name])
            if number in data.values:
                errors = (belief - data.values[number]).ravel()
                errors = errors[~np.isnan(errors)]
                own.update({"cells": len(errors), "squares": errors @ errors})
            else:
                seen = np.flatnonzero((data.codes[number] >= 0) & ~posterior.impossible)
                truth = data.codes[number, seen]
                hits, logs = belief[seen].argmax(axis=1) == truth, safe_log(belief[seen, truth])
                own.update({"cells": len(seen), "accuracy": hits.sum(), "log_loss": -logs.sum()})
    if not rows:
        raise pgm.DataError("The file has a header but no rows. Give at least one.")
    facts = {"rows": rows, "log_likelihood": total, "log_likelihood_per_row": total / rows}
    for name, own in sums.items():
        if not (cells := own.pop("cells")):
            raise pgm.DataError(f"The file has no value of {name!r} to score. Leave out --hide.")
        for measure, value in own.items():
            mean = float(value / cells)
            facts |= (
                {f"{name}:rmse": math.sqrt(mean)}
                if measure == "squares"
                else {f"{name}:{measure}": mean}
            )
    return facts
