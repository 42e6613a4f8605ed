import pytest

from sbival.core import environment

GROUPS = {
    "0::/pod/job": {
        "pod/memory.max": "1000000",
        "pod/memory.current": "700000",
        "pod/memory.stat": "anon 400000\ninactive_file 200000\nactive_file 100000",
        "pod/job/memory.max": "max",
    },
    "3:cpu:/a\n4:memory:/outside": {
        "memory/memory.limit_in_bytes": "1000000",
        "memory/memory.usage_in_bytes": "700000",
        "memory/memory.stat": "active_file 1\ntotal_inactive_file 200000\ntotal_active_file 100000",
    },
}


@pytest.mark.parametrize("membership", GROUPS, ids=["version 2", "version 1"])
def test_a_containers_limit_counts_and_its_cached_files_do_not(membership, tmp_path, monkeypatch):
    for name, text in (GROUPS[membership] | {"own": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(environment, "_MEMBERSHIP", tmp_path / "own")
    monkeypatch.setattr(environment, "_GROUPS", tmp_path)
    assert environment.memory() == (1_000_000, 600_000)
