"""The disk cache of compiled kernels, which cannot go stale or fail."""

import contextlib
import functools
import hashlib
import inspect
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

_KERNELS = Path(__file__).parent.parent
_IMPORT = re.compile(r"^ *from pgm\.kernels([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
#: It decides when to compile, and has no bearing on the code.
_DISPATCH = _KERNELS / "jit" / "dispatch.py"
#: How long to wait for another process, which may have been suspended.
_WAIT_SECONDS = 20


@functools.cache
def source_digest(path: Path) -> str:
    """A digest of a file and of the kernel modules that it imports, whose code it embeds."""
    source, imported = path.read_text(encoding="utf-8"), []
    for module, names in _IMPORT.findall(source):
        place = _KERNELS.joinpath(*module.split("."))
        places = [place / name for name in re.findall(r"\w+", names)] if place.is_dir() else [place]
        imported += [each.with_suffix(".py") for each in places]
    digests = [source_digest(each) for each in imported if each != _DISPATCH and each.exists()]
    return hashlib.sha256("".join([source, *digests]).encode()).hexdigest()


def folder() -> Path | None:
    """The folder under which the kernels are kept, if any is writable."""
    try:
        inner = Path(caching.CompileResultCacheImpl(folder).locator.get_cache_path())
    except RuntimeError:
        return None
    return _KERNELS if inner.is_relative_to(_KERNELS) else inner.parent


class Entry:
    """One kernel's files for one signature: its code, and a log of its time in the interpreter.

    Numba chooses the folder. With none that is writable, nothing is kept.
    """

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        try:
            self._format = caching.CompileResultCacheImpl(function)
        except RuntimeError:
            self._format = None
            return
        self._digest = source_digest(Path(inspect.getfile(function))).encode()
        key = (
            list(map(str, arguments)),
            [cell.cell_contents for cell in function.__closure__ or ()],
            cpu_target.target_context.codegen().magic_tuple(),
            sys.implementation.cache_tag,
            numba.__version__,
            numba.config.BOUNDSCHECK,
        )
        module = function.__module__.rpartition(".")[2]
        name = f"{module}.{function.__name__}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"
        self._code = Path(self._format.locator.get_cache_path(), f"{name}.kernel")
        self._log = self._code.with_suffix(".seconds")

    def _seal(self, data: bytes) -> bytes:
        return hashlib.sha256(self._digest + data).digest()

    def load(self, provide: Callable[..., None]) -> Any:
        """The compiled kernel, once its callees are provided. A stale or damaged file is None."""
        try:
            stored = self._code.read_bytes() if self._format else b""
        except OSError:
            return None
        if not stored or stored[:32] != self._seal(stored[32:]):
            return None
        callees, payload = pickle.loads(stored[32:])
        for callee in callees:
            provide(*callee)
        context = cpu_target.target_context
        # Numba's own loader would also import all that it can compile, which takes longer.
        rtsys.initialize(context)
        return self._format.rebuild(context, payload)

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Waits while another process compiles this kernel, and then makes the others wait."""
        from filelock import FileLock

        with contextlib.ExitStack() as held:
            if self._format:
                with contextlib.suppress(OSError, NotImplementedError):
                    held.enter_context(FileLock(self._code.with_suffix(".lock"), _WAIT_SECONDS))
            yield

    def save(self, compiled: Any, callees: list[Any]) -> None:
        if self._format and self._format.check_cachable(compiled):
            bare = compiled._replace(type_annotation=None)
            data = serialize.dumps((callees, self._format.reduce(bare)))
            with contextlib.suppress(OSError):
                # To another process, a half-written file is one with a broken seal.
                self._code.write_bytes(self._seal(data) + data)
                self._log.unlink(missing_ok=True)

    def seconds(self) -> float:
        """How long all processes so far have interpreted it."""
        try:
            return sum(map(float, self._log.read_bytes().split())) if self._format else 0.0
        except (OSError, ValueError):
            return 0.0

    def add_seconds(self, seconds: float) -> None:
        if self._format:
            with contextlib.suppress(OSError), self._log.open("a") as log:
                log.write(f"{seconds:.6f}\n")
