"""Tells the API generator that a package exports whatever its `__init__.pyi` imports."""

import ast

import griffe


class StubExports(griffe.Extension):
    """`__all__` is computed from the stub at run time, which Griffe cannot see in the source."""

    def on_package(self, *, pkg, **_):
        for stub in pkg.filepath.parent.rglob("__init__.pyi"):
            parts = stub.parent.relative_to(pkg.filepath.parent).parts
            nodes = ast.walk(ast.parse(stub.read_text(encoding="utf-8")))
            module = pkg[parts] if parts else pkg
            module.exports = [node.name for node in nodes if isinstance(node, ast.alias)]

    def on_class_members(self, *, cls, **_):
        """Leave out the likes of `self.alpha = alpha`, which only repeat the signature."""
        if "__init__" not in cls.members:
            return
        for name, member in list(cls.members.items()):
            if not (member.is_alias or member.docstring) and "instance-attribute" in member.labels:
                del cls.members[name]
