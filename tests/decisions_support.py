"""Random diagrams, and their solution by listing every policy."""

import itertools

import numpy as np

import pgm


def oil(unit=1.0):
    test, drill = pgm.Discrete("test", ["yes", "no"]), pgm.Discrete("drill", ["yes", "no"])
    amount = pgm.Discrete("oil", ["dry", "wet", "soaking"])
    result = pgm.Discrete("result", ["closed", "open", "diffuse"])
    readings = [[[0.1, 0.3, 0.6], [0.3, 0.4, 0.3], [0.5, 0.4, 0.1]], np.full((3, 3), 1 / 3)]
    factors = [
        pgm.conditional(amount, pgm.Table([0.5, 0.3, 0.2])),
        pgm.decision(test),
        pgm.conditional(result, pgm.Table(readings), switch=[test, amount]),
        pgm.decision(drill, observes=[result]),
        pgm.utility("cost", [test], {"no": 0, "yes": -10 * unit}),
        pgm.utility("profit", [drill, amount], unit * np.array([[-70, 50, 200], [0, 0, 0]])),
    ]
    return pgm.Model(pgm.Graph(factors))


def pigs(months):
    """Lauritzen and Nilsson's breeder, who may treat a pig each month after a test."""
    health = [pgm.Discrete(f"H{t}", ["ill", "healthy"]) for t in range(months)]
    course = [[[0.5, 0.5], [0.9, 0.1]], [[0.1, 0.9], [0.2, 0.8]]]
    factors = [pgm.conditional(health[0], pgm.Table([0.1, 0.9]))]
    for t, (now, then) in enumerate(itertools.pairwise(health)):
        test, treat = (
            pgm.Discrete(f"T{t}", ["positive", "negative"]),
            pgm.Discrete(f"D{t}", ["treat", "pass"]),
        )
        factors += [
            pgm.conditional(test, pgm.Table([[0.8, 0.2], [0.1, 0.9]]), switch=[now]),
            pgm.decision(treat, observes=[test]),
            pgm.utility(f"C{t}", [treat], [-100, 0]),
            pgm.conditional(then, pgm.Table(course), switch=[now, treat]),
        ]
    return pgm.Model(pgm.Graph([*factors, pgm.utility("price", [health[-1]], [300, 1000])]))


def random_diagram(seed, ordered, decisions=2):
    """Denser than those of the strategy, so that most decisions matter."""
    rng = np.random.default_rng(seed)
    kinds = rng.permutation([*"d" * decisions, *"x" * rng.integers(2, 6)])
    factors, variables, after = [], [], []
    for number, kind in enumerate(kinds):
        variable = pgm.Discrete(f"{kind}{number}", int(rng.choice([2, 2, 2, 3])))
        parents = [variables[at] for at in rng.permutation(number)[: rng.integers(0, 3)]]
        if kind == "d":
            if ordered and after and not set(parents) & set(after):
                parents = [*parents[:1], after[rng.integers(len(after))]]
            factors.append(pgm.decision(variable, parents))
            after = [variable]
        else:
            table = rng.dirichlet(np.full(variable.size, 0.5), [p.size for p in parents])
            table *= (rng.random(table.shape) > 0.15) | (table == table.max(-1, keepdims=True))
            table /= table.sum(-1, keepdims=True)
            factors.append(pgm.conditional(variable, pgm.Table(table), switch=parents))
            after += [variable] * bool(set(parents) & set(after))
        variables.append(variable)
    for number in range(rng.integers(1, 5)):
        parents = [variables[at] for at in rng.permutation(len(kinds))[: rng.integers(1, 4)]]
        factors.append(
            pgm.utility(f"u{number}", parents, rng.normal(size=[p.size for p in parents]))
        )
    return pgm.Model(pgm.Graph([factors[at] for at in rng.permutation(len(factors))]))


class Worlds:
    """Every joint state of a diagram, with its weight by chance and its total utility."""

    def __init__(self, model, evidence=None):
        graph, self.model = model.graph, model
        self.sizes = np.maximum(model.variables.sizes, 1)
        self.states = np.indices(self.sizes).reshape(len(self.sizes), -1)
        self.weight, self.total = np.ones(self.states.shape[1]), np.zeros(self.states.shape[1])
        self.observes = {}
        for number, _, scope, _ in graph.instances():
            if scope[-1] in graph.decisions:
                self.observes[scope[-1]] = list(scope[:-1])
            elif scope[-1] in graph.utilities:
                values = model.sets(number)["values"].reshape(self.sizes[list(scope)])
                self.total += values[tuple(self.states[list(scope)])]
            else:
                self.weight *= np.exp(model.log_table(number))[0][tuple(self.states[list(scope)])]
        for name, finding in (evidence or {}).items():
            variable, own = model.variables[name], self.states[model.variables.number(name)]
            is_soft = isinstance(finding, list)
            self.weight *= np.array(finding)[own] if is_soft else own == variable.index(finding)
        self.made = [d for d in self.observes if model.variables[d].name in (evidence or {})]
        self.open = [d for d in graph.order if d in self.observes and d not in self.made]

    def following(self, best):
        """Each state's probability under a result of `best_policy`."""
        weight = self.weight.copy()
        for policy in best.policy.values():
            scope = [self.model.variables.number(v) for v in policy.variables]
            weight *= np.asarray(policy)[tuple(self.states[scope])]
        return weight / weight.sum()

    def best_with_memory(self):
        """Roll back the whole decision tree."""
        table, known = (self.weight * self.total).reshape(self.sizes), set()
        weight, steps = self.weight.reshape(self.sizes), []
        for decision in self.made + self.open:
            steps.append((decision, set(self.observes[decision]) - known))
            known |= {decision, *self.observes[decision]}
        hidden = tuple(set(range(len(self.sizes))) - known)
        table, weight = table.sum(hidden, keepdims=True), weight.sum(hidden, keepdims=True)
        for decision, seen in reversed(steps):
            reduce = np.sum if decision in self.made else np.max
            table, weight = (
                reduce(own, decision, keepdims=True).sum(tuple(seen), keepdims=True)
                for own in (table, weight)
            )
        return table.item() / weight.item()

    def situations(self, decision):
        seen = self.observes[decision]
        index = np.ravel_multi_index(self.states[seen], self.sizes[seen]) if seen else 0
        return index + 0 * self.states[0], int(self.sizes[seen].prod())

    def policy_counts(self):
        return {d: float(self.sizes[d]) ** self.situations(d)[1] for d in self.open}

    def best_without_memory(self):
        """Try every policy of all decisions but one, which takes its best option everywhere."""
        if not self.open:
            return self.weight @ self.total / self.weight.sum()
        *others, last = sorted(self.open, key=self.policy_counts().get)
        masks = []
        for d in others:
            index, count = self.situations(d)
            every = itertools.product(range(self.sizes[d]), repeat=count)
            masks.append([np.array(choices)[index] == self.states[d] for choices in every])
        (index, count), best = self.situations(last), -np.inf
        cells = index * self.sizes[last] + self.states[last]
        for chosen in itertools.product(*masks):
            weight = self.weight * np.prod(chosen, axis=0)
            gains = np.bincount(cells, weight * self.total).reshape(count, -1)
            best = max(best, gains.max(axis=1).sum() / weight[self.states[last] == 0].sum())
        return best
