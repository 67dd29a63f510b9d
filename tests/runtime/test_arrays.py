"""The memory guard, inside a made-up container."""

import numpy as np
import pytest

from nearkin import Gower
from nearkin.runtime import arrays

V1 = {"memory.limit_in_bytes": 10**9, "memory.usage_in_bytes": 9 * 10**8}
V2 = {"memory.max": 10**9, "memory.current": 9 * 10**8}
CACHE = "inactive_file 300000000"


@pytest.mark.parametrize(
    ("own", "folders"),
    [
        ("0::/", {".": {**V2, "memory.stat": CACHE}}),
        ("0::/pod/job", {"pod": {**V2, "memory.stat": CACHE}, "pod/job": {"memory.max": "max"}}),
        ("5:cpu:/\n4:memory:/docker/a1", {"memory": {**V1, "memory.stat": f"total_{CACHE}"}}),
    ],
)
def test_a_containers_limit_counts(own, folders, tmp_path, monkeypatch):
    (tmp_path / "own").write_text(own)
    for folder, files in folders.items():
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (tmp_path / folder / name).write_text(f"{text}\n")
    monkeypatch.setattr(arrays, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(arrays, "_CGROUP_ROOT", tmp_path)
    arrays.require_memory(3 * 10**8, "What the file cache can make room for", "")
    with pytest.raises(MemoryError, match=r"needs 8\.2 GB, and 0\.4 GB are free"):
        Gower().fit([[0], [1]]).pairwise(np.zeros((32_000, 1)))
