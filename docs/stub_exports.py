"""Tells the API generator that a package exports whatever its `__init__.pyi` imports."""

import ast

import griffe


class StubExports(griffe.Extension):
    """`__all__` is computed from the stub at run time, which Griffe cannot see in the source."""

    def on_package(self, *, pkg, **_):
        for stub in pkg.filepath.parent.rglob("__init__.pyi"):
            parts = stub.parent.relative_to(pkg.filepath.parent).parts
            imports = ast.parse(stub.read_text(encoding="utf-8")).body
            module = pkg[parts] if parts else pkg
            module.exports = [alias.name for line in imports for alias in line.names]
