"""Makes the generated reference show what a user calls, with the defaults' real values."""

import ast

import griffe

#: Their methods are listed once, and not again under each built-in subclass.
PROTOCOLS = {"Family", "Prior"}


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
        """Leave out hooks such as `__sklearn_tags__`, and the likes of `self.alpha = alpha`."""
        is_built_in = any(base.name in PROTOCOLS for base in cls.mro())
        for name, member in list(cls.members.items()):
            if member.is_alias or name == "__init__":
                continue
            is_hook = name.startswith("__") and not (member.docstring and name == "__getitem__")
            is_plain = (
                member.is_attribute and not name.endswith("_") and "property" not in member.labels
            )
            if is_hook or (
                not member.docstring and (is_plain or is_built_in) and not is_record(cls)
            ):
                del cls.members[name]
        if is_built_in:
            cls.bases = [base for base in cls.bases if str(base) not in PROTOCOLS]


def is_record(cls):
    if any(base.name == "Estimator" for base in cls.mro()):
        return False
    return "dataclass" in cls.labels or "NamedTuple" in map(str, cls.bases)
