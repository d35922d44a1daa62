"""How much more memory this process can take."""

import functools
import math
import re
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")
#: A control group's files for its limit and its use, and the prefix of its statistics.
_FILES = {
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    "cgroup2": ("memory.max", "memory.current", ""),
}
#: Version 1 writes a number near 2**63 for no limit.
_UNLIMITED = 1 << 60


def free_memory() -> float:
    """The bytes that are free on the machine, and in each control group that holds the process."""
    import psutil

    groups = _groups(_PROCESS, _read(f"{_PROCESS}/cgroup"))
    return float(min([psutil.virtual_memory().available, *(_room(*group) for group in groups)]))


@functools.cache
def _groups(process: Path, membership: str) -> list[tuple[Path, str]]:
    """The folder and version of the process's memory group, and of each one above it."""
    own = {}
    for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", membership, re.MULTILINE):
        if not controllers or "memory" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    groups = []
    mounts = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) "
    for root, mount, version in re.findall(mounts, _read(f"{process}/mountinfo"), re.MULTILINE):
        if version in own:
            # A container may mount only its own part of the tree.
            path = own[version]
            inside = path.relative_to(root) if path.is_relative_to(root) else PurePosixPath()
            groups += [(Path(mount, part), version) for part in (inside, *inside.parents)]
    return [
        (folder, version) for folder, version in groups if (folder / _FILES[version][0]).exists()
    ]


def _room(folder: Path, version: str) -> float:
    limit_file, use_file, prefix = _FILES[version]
    limit = _read(f"{folder}/{limit_file}")
    if not limit.isdigit() or int(limit) > _UNLIMITED:
        return math.inf
    # Cached files count as used, but the kernel gives them up on demand.
    cached = re.findall(
        rf"\n{prefix}(?:in)?active_file (\d+)", "\n" + _read(f"{folder}/memory.stat")
    )
    used = int(_read(f"{folder}/{use_file}") or 0) - sum(map(int, cached))
    return max(int(limit) - max(used, 0), 1)


def _read(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as stream:
            return stream.read().decode(errors="surrogateescape").strip()
    except OSError:
        return ""
