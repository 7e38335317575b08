"""Joins or starts a Ray cluster, and runs tasks on it."""

import logging
import os
import pickle
import secrets
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from matchstage import machine
from matchstage.errors import InputError

WORKER_ENVIRONMENT = {
    "POLARS_MAX_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    # After a node's death, Ray Train first waits this long for a group of the earlier size.
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "10",
}

notes = logging.getLogger(__name__)


def loopback_settings() -> dict[str, str]:
    """Returns the environment variables that keep Ray on this machine.

    By default Ray listens on a public address with no token, and sends usage statistics.
    """
    return {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "nowhere:",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        # By default any other busy process would nearly stop the workers.
        "RAY_worker_niceness": "0",
    }


def quiet_home(folder: Path) -> dict[str, str]:
    """Makes `folder` a HOME in which Ray's head node does not query cloud metadata addresses."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return {"HOME": str(folder)}


class Cluster:
    """The Ray cluster that this process is connected to. `connect` yields one."""

    def nodes(self, device: str = "cpu") -> list[int]:
        """Returns the number of cores, or of GPUs, of each node that has any."""
        import ray

        kind = "CPU" if device == "cpu" else "GPU"
        found = [int(node["Resources"].get(kind, 0)) for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        if not any(found):
            raise InputError(
                f"The cluster has no node with a {kind}, which --device {device} needs."
            )
        return [count for count in found if count]

    def width(self, device: str = "cpu") -> int:
        """Returns how many tasks can run at once: the total of cores, or of GPUs."""
        return sum(self.nodes(device))

    def map[T, R](self, work: Callable[[T], R], parts: Sequence[T], device: str = "cpu") -> list[R]:
        """Returns `work(part)` for each part. Each is a one-core task, rerun if its node dies."""
        import ray.data

        def task(row: dict[str, Any]) -> dict[str, Any]:
            try:
                with machine.threads(1):
                    result: Any = work(parts[row["id"]])
            except (InputError, OSError) as error:
                result = _Failed(error)
            return {"id": row["id"], "result": pickle.dumps(result)}

        # This raises for a device that no node has, for which Ray would wait for ever.
        self.nodes(device)
        numbers = ray.data.range(len(parts), override_num_blocks=len(parts))
        tasks = numbers.map(task, num_gpus=int(device != "cpu") or None)
        results = {}
        for row in tasks.iter_rows():
            results[row["id"]] = result = pickle.loads(row["result"])
            if isinstance(result, _Failed):
                raise result.error
        return [results[at] for at in range(len(parts))]


class _Failed(NamedTuple):
    error: Exception


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    """Connects to a Ray cluster while the block runs, and yields it.

    Args:
        address: The head node's host:port, "auto" for the cluster that this machine is in, or
            "local" to start one that listens on loopback only.

    Raises:
        InputError: Ray is not installed, is connected already, or cannot join the cluster.
    """
    if not find_spec("ray"):
        raise InputError(
            "--cluster needs Ray. In matchstage's folder, run: pip install '.[cluster]'"
        )
    if "://" in address:
        raise InputError("--cluster takes the head's host:port, from a machine of the cluster.")
    with ExitStack() as stack:
        options: dict[str, Any] = {}
        home, environment = {}, {"RAY_USAGE_STATS_ENABLED": "0"}
        if address == "local":
            if _imported_for_network():
                raise InputError(
                    "Ray has been imported already, and would listen beyond this machine. "
                    "Connect first, or start Ray yourself and give its address."
                )
            home = quiet_home(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            environment = loopback_settings()
            options = {"num_cpus": machine.thread_count(), "include_dashboard": False}
        stack.enter_context(patch.dict(os.environ, environment))
        import ray
        import ray.data

        if ray.is_initialized():
            raise InputError("This process is connected to Ray already. Call ray.shutdown() first.")
        try:
            with patch.dict(os.environ, home):
                ray.init(
                    address,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                    runtime_env={"env_vars": WORKER_ENVIRONMENT},
                    **options,
                )
        except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from error
        stack.callback(ray.shutdown)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = False
        # Our results are small. Ray Data would hold tasks back until it had seen that.
        context.op_resource_reservation_enabled = False
        for name in ("ray.data", "ray.train"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        nodes = Cluster().nodes()
        notes.info(f"Cluster: {sum(nodes):,} cores on {len(nodes):,} nodes.")
        yield Cluster()


def _imported_for_network() -> bool:
    """Returns whether Ray would listen beyond loopback. It decides once, when it is imported."""
    constants = sys.modules.get("ray._private.ray_constants")
    return bool(constants and constants.ENABLE_RAY_CLUSTER)
