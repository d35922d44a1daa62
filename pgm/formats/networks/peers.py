"""Discrete Bayesian and Markov networks as the objects of pyAgrum and pgmpy, and back.

Neither library is a dependency: each is imported only to build one of its objects.
"""

import importlib
from typing import Any

import numpy as np

from pgm.arrays import FloatArray
from pgm.errors import ModelError, UnsupportedError
from pgm.families.table import Table
from pgm.formats.networks.nodes import conditional_tables, network_nodes, potential_tables, refusal
from pgm.formats.networks.tables import oversize, rescaled, with_axes
from pgm.graph.decisions import decision, utility
from pgm.graph.factors import Factor, conditional, potential
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Discrete


def from_pyagrum(network: Any) -> Model:
    """The model of a pyAgrum `BayesNet`, `MarkovRandomField` or `InfluenceDiagram`."""
    is_diagram, directed = hasattr(network, "utility"), hasattr(network, "cpt")
    if not (directed or hasattr(network, "factors")):
        raise _wrong_kind(network, "a pyAgrum BayesNet, MarkovRandomField or InfluenceDiagram")
    theirs = {node: network.variable(node) for node in sorted(network.nodes())}
    variables = {v.name(): Discrete(v.name(), v.labels()) for v in theirs.values()}
    factors, entries = [], 0
    for node in theirs if directed else network.factors():
        if is_diagram and network.isDecisionNode(node):
            *seen, own = (
                variables[theirs[n].name()] for n in [*sorted(network.parents(node)), node]
            )
            factors.append(decision(own, seen))
            continue
        is_utility = is_diagram and network.isUtilityNode(node)
        tensor = getattr(network, "utility" if is_utility else "cpt" if directed else "factor")(
            node
        )
        # A tensor lists its fastest variable first, and its array has that axis last.
        scope = [variables[name] for name in reversed(tensor.names)]
        scope = with_axes(scope, lambda variable: variable.size)
        shape = [variable.size for variable in scope]
        if problem := oversize(shape, entries):
            raise ModelError(f"The table of {scope[-1].name!r} {problem}")
        table = _listed(tensor).reshape(shape)
        entries += table.size
        if is_utility:
            factors.append(utility(scope[-1].name, scope[:-1], table[..., 0]))
        else:
            factors.append(_conditional(scope, table) if directed else potential(scope, table))
    texts = {v.name(): v.description() for v in theirs.values()}
    labels = {name: text for name, text in texts.items() if text not in ("", name)}
    name, order = network.propertyWithDefault("name", ""), () if is_diagram else variables.values()
    return Model(Graph(factors, variables=order, name=name, labels=labels))


def to_pyagrum(model: Model | Graph) -> Any:
    """A pyAgrum `BayesNet`, `InfluenceDiagram` or, if there are potentials, `MarkovRandomField`."""
    model = _as_model(model)
    gum, is_diagram = _library("pyagrum"), bool(model.graph.decisions or model.graph.utilities)
    if not (is_diagram or model.graph.is_directed):
        return _to_field(model, gum)
    nodes = network_nodes(model, "pyAgrum", diagrams=True)
    network = gum.InfluenceDiagram() if is_diagram else gum.BayesNet()
    network.setProperty("name", model.graph.name)
    for node in nodes:
        add = f"add{(node.kind or 'chance').title()}Node" if is_diagram else "add"
        getattr(network, add)(_gum_variable(gum, node.name, node.label, node.states or ("0",)))
    for number, node in enumerate(nodes):
        for parent in reversed(node.parents):
            network.addArc(parent, number)
        if node.kind != "decision":
            tensor = network.utility(number) if node.kind else network.cpt(number)
            tensor.fillWith(node.table.ravel().tolist())
    return network


def _to_field(model: Model, gum: Any) -> Any:
    tables, field = _merged_tables(model, "pyAgrum"), gum.MarkovRandomField(model.graph.name)
    for variable in (v for v in model.variables if isinstance(v, Discrete)):
        label = model.graph.labels.get(variable.name, "")
        field.add(_gum_variable(gum, variable.name, label, variable.states))
    field.beginTopologyTransformation()
    for scope, _ in tables:
        field.addFactor([model.variables[number].name for number in reversed(scope)])
    field.endTopologyTransformation()
    for scope, table in tables:
        tensor = field.factor(set(scope))
        axes = [scope.index(model.variables.number(name)) for name in reversed(tensor.names)]
        tensor.fillWith(table.transpose(axes).ravel().tolist())
    return field


def _gum_variable(gum: Any, name: str, label: str, states: tuple[str, ...]) -> Any:
    if "\0" in "".join([name, *states]):
        raise refusal("pyAgrum", f"it would cut a name of {name!r} at a null character")
    return gum.LabelizedVariable(name, label, list(states))


def _listed(tensor: Any) -> FloatArray:
    """A tensor's values. Those of OR, MAX, noisy and logit nodes are computed, and never stored."""
    stored = type(tensor)()
    for variable in tensor.variablesSequence():
        stored.add(variable)
    stored.fillWith(tensor)
    idle = [v.name() for v in tensor.variablesSequence()[1:] if v.domainSize() == 1]
    return np.array((stored.sumOut(idle) if idle else stored).toarray(), dtype=np.float64)


def from_pgmpy(network: Any) -> Model:
    """The model of a pgmpy discrete Bayesian or Markov network. Names become strings."""
    directed = hasattr(network, "cpds")
    tables = network.cpds if directed else getattr(network, "factors", None)
    if tables is None or not all(hasattr(table, "state_names") for table in tables):
        raise _wrong_kind(network, "a pgmpy DiscreteBayesianNetwork or DiscreteMarkovNetwork")
    states = {
        node: table.state_names[node]
        for table in tables
        for node in ([table.variable] if directed else table.variables)
    }
    for node in network.nodes():
        if node not in states:
            raise ModelError(f"The pgmpy node {node!r} has no table. Add one, or fit the network.")
    variables = {node: Discrete(str(node), states[node]) for node in network.nodes()}
    if len({variable.name for variable in variables.values()}) < len(variables):
        raise ModelError("Two pgmpy nodes have the same name as strings. Rename one.")
    factors = []
    for table in tables:
        values = np.asarray(table.values, dtype=np.float64)
        for axis, node in enumerate(table.variables):
            own = list(table.state_names[node])
            if set(own) != set(states[node]):
                raise ModelError(f"The pgmpy tables disagree on the states of {node!r}. Fix one.")
            values = values.take([own.index(state) for state in states[node]], axis=axis)
        scope = [variables[node] for node in table.variables]
        if directed:
            factors.append(_conditional([*scope[1:], scope[0]], np.moveaxis(values, 0, -1)))
        else:
            factors.append(potential(scope, values))
    return Model(Graph(factors, variables=variables.values(), name=str(network.name or "")))


def to_pgmpy(model: Model | Graph) -> Any:
    """A pgmpy `DiscreteBayesianNetwork`, or `DiscreteMarkovNetwork` if there are potentials."""
    models, discrete = _library("pgmpy.models"), _library("pgmpy.factors.discrete")
    model = _as_model(model)
    directed = model.graph.is_directed
    tables = conditional_tables(model, "pgmpy") if directed else _merged_tables(model, "pgmpy")
    network = models.DiscreteBayesianNetwork() if directed else models.DiscreteMarkovNetwork()
    network.name = model.graph.name
    network.add_nodes_from(model.variables.names)
    for scope, table in tables:
        states = {model.variables[n].name: list(model.variables[n].states) for n in scope}
        *others, last = names = list(states)
        if directed:
            network.add_edges_from([(parent, last) for parent in others])
            columns = table.reshape(-1, table.shape[-1]).T
            sizes = list(table.shape[:-1])
            network.add_cpds(
                discrete.TabularCPD(last, len(columns), columns, others, sizes, states)
            )
        else:
            network.add_edges_from([(a, b) for at, a in enumerate(names) for b in names[:at]])
            network.add_factors(discrete.DiscreteFactor(names, table.shape, table, states))
    return network


def _as_model(model: object) -> Model:
    if not isinstance(model, Model | Graph):
        raise _wrong_kind(model, "a pgm.Model, such as a fit's `.model`")
    return Model(model) if isinstance(model, Graph) else model


def _library(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise UnsupportedError(f"This needs {package}: pip install {package}.") from error


def _wrong_kind(network: object, wanted: str) -> ModelError:
    return ModelError(f"This {type(network).__name__} cannot be converted. Pass {wanted}.")


def _conditional(scope: list[Discrete], table: FloatArray) -> Factor:
    """Both libraries keep rounded rows. Those are rescaled, and a row further off is refused."""
    return conditional(scope[-1], Table(rescaled(table)), switch=scope[:-1])


def _merged_tables(model: Model, title: str) -> list[tuple[list[int], FloatArray]]:
    """One table for each set of variables, none for the empty set, and each variable in one."""
    merged: dict[tuple[int, ...], FloatArray] = {}
    for scope, table in potential_tables(model, title):
        key = tuple(sorted(scope))
        with np.errstate(over="ignore"):
            merged[key] = merged.get(key, 1.0) * table.transpose(np.argsort(scope))
    covered = {number for key in merged for number in key}
    for number, size in enumerate(model.variables.sizes):
        if number not in covered:
            merged[number,] = np.ones(size)
    constant = merged.pop((), 1.0)
    first = next(iter(merged))
    merged[first] = merged[first] * constant
    if not all(np.isfinite(table).all() for table in merged.values()):
        raise refusal(title, "a product of its potentials passes the range of a float")
    return [(list(key), table) for key, table in merged.items()]
