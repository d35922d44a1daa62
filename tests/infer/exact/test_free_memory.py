"""The budget sees the control groups that hold the process."""

import pytest

from pgm.plan import memory

MIB = 1 << 20
VERSIONS = {
    1: ("4:memory:", "cgroup cgroup rw,memory", "limit_in_bytes", "usage_in_bytes", 2**63 - 4096),
    2: ("0::", "cgroup2 cgroup2 rw", "max", "current", "max"),
}


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    ("root", "limits", "free"),
    [
        ("/", {"": None, "jobs": None, "jobs/mine": 50}, 30),
        ("/", {"": None, "jobs": 40, "jobs/mine": 50}, 20),
        ("/", {"": 45, "jobs": None, "jobs/mine": None, "jobs/other": 21}, 25),
        ("/jobs/mine", {"": 50}, 30),
    ],
)
def test_the_tightest_group_decides(tmp_path, monkeypatch, version, root, limits, free):
    """Each group uses 30 MiB, of which 10 are cached files."""
    member, kind, limit_file, use_file, unlimited = VERSIONS[version]
    (tmp_path / "cgroup").write_text(f"7:cpu:/other\n{member}/jobs/mine\n")
    (tmp_path / "mountinfo").write_text(f"40 36 0:36 {root} {tmp_path}/fs rw shared:4 - {kind}\n")
    prefix = "total_" * (version == 1)
    for name, limit in limits.items():
        (folder := tmp_path / "fs" / name).mkdir()
        (folder / f"memory.{limit_file}").write_text(f"{limit * MIB if limit else unlimited}\n")
        (folder / f"memory.{use_file}").write_text(f"{30 * MIB}\n")
        (folder / "memory.stat").write_text(
            f"{prefix}inactive_file {6 * MIB}\n{prefix}active_file {4 * MIB}\n"
        )
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    assert memory.free_memory() == free * MIB


def test_with_no_groups_the_machine_decides(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    assert 50 * MIB < memory.free_memory() < 2**60
