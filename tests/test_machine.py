"""Limits on threads and memory, with folders that stand in for the system's cgroups."""

import os
import subprocess
import sys

import pytest

from matchstage import machine

MIB = 2**20
V1, V2 = "4:memory:/pod/box\n2:cpu,cpuacct:/pod/box\n1:cpuset:/other\n0::/\n", "0::/pod/box\n"


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Returns a function that puts this process in cgroups with the given files, on 64 cores."""

    def enter(membership, files):
        for name, text in {"self": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}")
        machine._cpu_quota.cache_clear()

    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "self")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    yield enter
    machine._cpu_quota.cache_clear()


def v1_quota(folder, quota):
    return {f"cpu/{folder}/cpu.cfs_quota_us": quota, f"cpu/{folder}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("", {}, 64),
        (V2, {"pod/box/cpu.max": "max 100000"}, 64),
        (V2, {"pod/box/cpu.max": "250000 100000"}, 3),
        (V2, {"pod/box/cpu.max": "10000 100000"}, 1),
        (V2, {"pod/box/cpu.max": "9900000 100000"}, 64),
        (V2, {"pod/box/cpu.max": "800000 100000", "pod/cpu.max": "100000 50000"}, 2),
        ("0::/\n", {"cpu.max": "400000 100000"}, 4),
        (V1, v1_quota("pod/box", -1) | v1_quota("other", 100_000), 64),
        (V1, v1_quota("pod/box", -1) | v1_quota("pod", 500_000), 5),
        (V1, v1_quota(".", 200_000), 2),
    ],
)
def test_the_count_of_threads_is_within_every_cpu_quota(container, membership, files, cores):
    container(membership, files)
    assert machine.thread_count() == cores
    with machine.threads(7):
        assert machine.in_parallel(lambda _: machine.thread_count(), [0, 1]) == [7, 7]


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            V2,
            {
                "pod/box/memory.max": "max",
                "pod/memory.max": 100 * MIB,
                "pod/memory.current": 90 * MIB,
                "pod/memory.stat": f"file {50 * MIB}\nshmem {20 * MIB}\n"
                f"active_file {10 * MIB}\ninactive_file {20 * MIB}\n",
            },
        ),
        (
            V1,
            {
                "memory/pod/box/memory.limit_in_bytes": 80 * MIB,
                "memory/pod/box/memory.usage_in_bytes": 10 * MIB,
                "memory/pod/memory.limit_in_bytes": 100 * MIB,
                "memory/pod/memory.usage_in_bytes": 90 * MIB,
                "memory/pod/memory.stat": f"inactive_file 0\ntotal_inactive_file {30 * MIB}\n",
            },
        ),
    ],
)
def test_free_memory_is_a_parents_limit_less_what_cannot_be_reclaimed(container, membership, files):
    container(membership, files)
    assert machine.available_memory() == 40 * MIB


def test_a_quota_leaves_the_users_variables_and_an_explicit_count_does_not(container, monkeypatch):
    monkeypatch.setattr(os, "environ", {"OMP_NUM_THREADS": "1"})
    container(V2, {"pod/cpu.max": "400000 100000"})
    with machine.limited_to(None):
        assert (os.environ["OMP_NUM_THREADS"], os.environ["POLARS_MAX_THREADS"]) == ("1", "4")
        assert "OPENBLAS_NUM_THREADS" not in os.environ
    with machine.limited_to(2):
        assert set(os.environ.values()) == {"2"}


@pytest.mark.slow
def test_a_quota_sizes_the_pools_of_polars_blas_and_torch(tmp_path):
    (tmp_path / "cpu.max").write_text("100000 100000")
    code = (
        "import os, pathlib; from matchstage import machine\n"
        # The test runner may have pinned this process to one core.
        "if hasattr(os, 'sched_setaffinity'): os.sched_setaffinity(0, range(os.cpu_count()))\n"
        "machine.CGROUP = pathlib.Path(); machine.size_thread_pools()\n"
        "import numpy, polars, threadpoolctl, torch\n"
        "pools = (pool['num_threads'] for pool in threadpoolctl.threadpool_info())\n"
        "print({polars.thread_pool_size(), torch.get_num_threads(), *pools})"
    )
    environment = {name: value for name, value in os.environ.items() if "THREADS" not in name}
    command = [sys.executable, "-c", code]
    assert subprocess.check_output(command, cwd=tmp_path, env=environment, text=True) == "{1}\n"


def test_the_command_shortens_spinning_before_numpy_reads_the_setting():
    code = (
        "import os, sys; from matchstage.cli import main\n"
        "main.run = lambda _: print(os.environ['GOMP_SPINCOUNT'], 'numpy' in sys.modules)\n"
        "main.main()"
    )
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    said = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert said == "1000 False\n"
