"""Makes the generated reference show what a user calls, with the defaults' real values."""

import ast
import re

import griffe

#: Their methods are listed once, and not again under each built-in subclass.
PROTOCOLS = {"Family", "Prior"}
#: All that those subclasses offer a user, beside their arguments.
OF_BUILT_INS = {"__init__", "deviance", "long_run", "standard_errors"}
#: What the parts of pgm, NumPy or scikit-learn call, and users do not.
PLUMBING = {
    "argmax", "argmin", "blank", "by_position", "condensed", "conjugates", "e_step",
    "gaussian_factors", "get_params", "has_labels", "is_renumbered", "is_small", "is_wide",
    "maximizer", "on", "only_arranges", "other_spellings", "set_params",
    "source", "sparse_inputs", "state_offsets", "summary", "table_derivatives", "with_valid",
}  # fmt: skip
#: An argument's entry in a docstring, with the lines that continue it.
ENTRY = re.compile(r"^    ([\w, ]+):.*(?:\n        .*)*", re.M)


class ApiReference(griffe.Extension):
    def on_package(self, *, pkg, **_):
        """`__all__` is computed from the stub at run time, which Griffe cannot see."""
        for stub in pkg.filepath.parent.rglob("__init__.pyi"):
            parts = stub.parent.relative_to(pkg.filepath.parent).parts
            nodes = ast.walk(ast.parse(stub.read_text(encoding="utf-8")))
            module = pkg[parts] if parts else pkg
            module.exports = [node.name for node in nodes if isinstance(node, ast.alias)]

    def on_function(self, *, func, **_):
        func.parameters = griffe.Parameters(*(p for p in func.parameters if p.name[0] != "_"))
        for parameter in func.parameters:
            if isinstance(name := parameter.default, griffe.ExprName):
                value = getattr(func.module.members.get(name.name), "value", None)
                parameter.default = value or name

    def on_class(self, *, cls, **_):
        # A subclass of a built-in knows it by a label, since it loses the protocol as its base.
        is_built_in = any(base.name in PROTOCOLS or "built-in" in base.labels for base in cls.mro())
        for name, member in list(cls.members.items()):
            if not member.is_alias and not is_shown(cls, name, member, is_built_in):
                del cls.members[name]
        if is_built_in:
            cls.labels.add("built-in")
            cls.bases = [base for base in cls.bases if str(base) not in PROTOCOLS]
        if is_estimator(cls):
            inherit_arguments(cls)


def is_shown(cls, name, member, is_built_in):
    """Leave out hooks such as `__sklearn_tags__`, and the likes of `self.alpha = alpha`."""
    if is_built_in:
        return name in OF_BUILT_INS
    if name.startswith("__"):
        return name == "__init__" or (name == "__getitem__" and member.docstring)
    is_plain = member.is_attribute and not name.endswith("_") and "property" not in member.labels
    if is_plain and not member.docstring:
        is_record = "dataclass" in cls.labels or "NamedTuple" in map(str, cls.bases)
        return is_record and not is_estimator(cls)
    return name not in PLUMBING


def is_estimator(cls):
    return any(base.name == "Estimator" for base in cls.mro())


def inherit_arguments(cls):
    """The reference has no page for a base class, so its arguments are explained here."""
    if not cls.docstring:
        return
    entries = {}
    for owner in [cls, *cls.mro()]:
        for entry in ENTRY.finditer(arguments(owner)):
            if entry[1].partition(",")[0] in cls.parameters:
                entries.setdefault(entry[1], entry[0])
    if entries:
        text = cls.docstring.value.replace(arguments(cls), "")
        cls.docstring.value = "\n".join([text, "", "Args:", *entries.values()])


def arguments(cls):
    found = re.search(r"^Args:(\n    .*)+", cls.docstring.value if cls.docstring else "", re.M)
    return found[0] if found else ""
