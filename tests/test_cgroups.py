import pytest

from bayesgen_cli.base import cgroups
from bayesgen_cli.base.memory import allocated_bytes
from bayesgen_cli.base.threads import allocated_cpus

VERSION_2 = {
    "membership": "0::/job/step\n",
    "job/memory.max": "1000000\n",
    "job/step/memory.max": "max\n",
    "job/cpu.max": "50000 100000\n",
    "job/step/cpu.max": "max 100000\n",
}
VERSION_1 = {
    "membership": "4:memory:/job\n2:cpu,cpuacct:/job\n",
    "memory/job/memory.limit_in_bytes": "1000000\n",
    "memory/memory.limit_in_bytes": "9223372036854771712\n",
    "cpu,cpuacct/job/cpu.cfs_quota_us": "100000\n",
    "cpu,cpuacct/job/cpu.cfs_period_us": "100000\n",
    "cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
    "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_a_containers_limits_hold(tmp_path, monkeypatch, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "membership")
    assert (allocated_bytes(), allocated_cpus(), cgroups.cpu_limits()) == (1_000_000, 1, [1])
