"""A real Ray cluster on this machine: a head and one-core worker nodes, each its own processes.

Ray's defaults reach outside, so it runs only where loopback is the one network interface.
"""

import os
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from matchstage.cluster.connection import loopback_settings, quiet_home

ISOLATED = [
    "unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child",
    "sh", "-c", 'ip link set lo up && "$@"', "sh",
]  # fmt: skip
"""Put before a command. Whatever it starts ends with it."""
NODE = {"object_store_memory": 2**28, "include_log_monitor": False}
# A node counts as dead after about two seconds, where by default it takes half a minute.
IMPATIENT = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}


def is_isolated():
    return {name for name, state in psutil.net_if_stats().items() if state.isup} == {"lo"}


class Nodes:
    def __init__(self):
        from ray.cluster_utils import Cluster

        head = NODE | {"num_cpus": 0, "include_dashboard": False, "_system_config": IMPATIENT}
        self._cluster, self._raylets = Cluster(True, head_node_args=head), []
        self.address, self.close = self._cluster.address, self._cluster.shutdown

    def add_worker(self):
        """On the core that has fewest."""
        cores, taken = os.sched_getaffinity(0), [one.cpu_affinity()[0] for one in self._raylets]
        os.sched_setaffinity(0, [min(sorted(cores), key=taken.count)])
        try:
            node = self._cluster.add_node(num_cpus=1, wait=False, **NODE)
        finally:
            os.sched_setaffinity(0, cores)
        self._raylets.append(psutil.Process(node.all_processes["raylet"][0].process.pid))

    def processes(self):
        return [child for raylet in self._raylets for child in raylet.children(recursive=True)]

    def kill_worker(self):
        """With no warning to any of its processes."""
        raylet = self._raylets.pop()
        for process in (raylet, *raylet.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def cluster(workers=2):
    """It sets this process's environment, for the commands that are to join."""
    if not is_isolated():
        raise RuntimeError("Start Ray only in a network namespace that has nothing but loopback.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        os.environ.update(loopback_settings() | quiet_home(Path(name)), RAY_TMPDIR=name)
        nodes = Nodes()
        try:
            for _ in range(workers):
                nodes.add_worker()
            yield nodes
        finally:
            nodes.close()


@contextmanager
def meanwhile(watch):
    """`watch` is called again and again, until it returns True or the block ends."""
    done = threading.Event()

    def run():
        while not done.wait(0.01) and not watch():
            pass

    (thread := threading.Thread(target=run)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextmanager
def killing(nodes, folder, pattern):
    """Kills a worker node once such a file exists, and adds another afterwards."""
    killed = []

    def watch():
        if any(folder.glob(pattern)):
            killed.append(nodes.kill_worker())
        return killed

    with meanwhile(watch):
        yield
    assert killed
    nodes.add_worker()
