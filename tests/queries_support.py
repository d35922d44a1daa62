"""Small random discrete models, and their joint tables computed without any engine."""

import numpy as np

import pgm


def random_model(seed, *, zeros=0.2, count=6):
    """A Bayesian network, with potentials and a variable in no factor if the seed is odd."""
    rng = np.random.default_rng(seed)
    sizes = rng.choice([1, 2, 3], count, p=[0.1, 0.5, 0.4])
    sizes[0] = 3
    variables = [pgm.Discrete(f"v{n}", int(size)) for n, size in enumerate(sizes)]

    def weights(scope):
        table = rng.random(sizes[scope]) * (rng.random(sizes[scope]) >= zeros)
        table[..., 0] += table.sum(axis=-1) == 0
        return table

    factors = []
    for child in range(count - seed % 2):
        parents = [int(parent) for parent in rng.permutation(child) if rng.random() < 0.5]
        table = weights([*parents, child])
        family = pgm.Table(table / table.sum(axis=-1, keepdims=True))
        switch = [variables[parent] for parent in parents]
        factors.append(pgm.conditional(variables[child], family, switch=switch))
    for _ in range(2 * (seed % 2)):
        scope = rng.permutation(count - 1)[:2].tolist()
        factors.append(pgm.potential([variables[n] for n in scope], weights(scope) + 0.1))
    return pgm.Model(pgm.Graph(factors, variables=variables))


def joint(model, evidence=None, parameters=None):
    """The product of the tables and the evidence. `parameters` need not be valid."""
    values, sizes = {**model.parameters, **(parameters or {})}, model.variables.sizes
    operands = []
    for scopes, bindings in zip(model.graph.scopes, model.graph.bindings, strict=True):
        (binding,) = bindings.values()
        operands += [values[binding.key], scopes[0].tolist()]
    for number, variable in enumerate(model.variables):
        finding = (evidence or {}).get(variable.name, np.ones(sizes[number]))
        weights = np.eye(sizes[number])[int(finding)] if isinstance(finding, str) else finding
        operands += [np.array(weights), [number]]
    return np.einsum(*operands, range(len(sizes)))


def random_evidence(model, seed):
    """Possible hard and soft findings, with no hard one on v0."""
    rng, table = np.random.default_rng(seed), joint(model)
    states = np.unravel_index(rng.choice(np.flatnonzero(table)), table.shape)
    evidence = {}
    for number, (variable, state) in enumerate(zip(model.variables, states, strict=True)):
        draw = rng.random()
        if draw < 0.2:
            evidence[variable.name] = rng.uniform(0.1, 1, variable.size).tolist()
        elif draw < 0.45 and number:
            evidence[variable.name] = str(state)
    return evidence


def hybrid_model():
    """Two discrete causes that share a hidden real, with a real and a discrete reading."""
    a, b, c = pgm.Discrete("a", 2), pgm.Discrete("b", 3), pgm.Discrete("c", 2)
    x, y = pgm.Real("x"), pgm.Real("y")
    return pgm.Model(
        pgm.Graph(
            [
                pgm.conditional(a, pgm.Table([0.3, 0.7])),
                pgm.conditional(b, pgm.Table([0.2, 0.45, 0.35])),
                pgm.conditional(c, pgm.Table([[0.9, 0.1], [0.4, 0.6], [0.3, 0.7]]), switch=[b]),
                pgm.conditional(x, pgm.LinearGaussian([-1, 1.5], None, [1, 2]), switch=[a]),
                pgm.conditional(
                    y, pgm.LinearGaussian([0, 1, 3], [1, -1, 2], 0.5), switch=[b], inputs=[x]
                ),
            ]
        )
    )
