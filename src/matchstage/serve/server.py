"""Runs the server's processes: a supervisor that watches the files, and uvicorn's workers."""

import gc
import logging
import os
import shutil
import signal
import socket
import tempfile
import threading
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from uvicorn.supervisors import Multiprocess

from matchstage import machine
from matchstage.errors import InputError
from matchstage.serve import access
from matchstage.serve.connection import IDLE_SECONDS, Connection
from matchstage.serve.watching import Watcher
from matchstage.serve.worker_state import Subscriber

POLL_SECONDS = 0.1
SHUTDOWN_SECONDS = 30
"""The time that requests in flight get to finish after SIGTERM."""

logger = logging.getLogger(__name__)


def serve(model: Path, host: str, port: int, exclude: list[Path], workers: int) -> None:
    """Serves a model over HTTP until SIGTERM or Ctrl-C, and reloads its files when they change.

    Args:
        model: The model file.
        host: The address to listen on. Any but loopback needs an API key in the environment.
        port: The port to listen on. 0 picks a free one.
        exclude: Files of item ids that no list may have.
        workers: The number of processes that answer requests.

    Raises:
        InputError: A file or the address cannot be used, or the key is missing.
        OSError: A worker could not start.
    """
    key, local = os.environ.get(access.KEY_VARIABLE, "").strip(), access.is_loopback(host)
    if not (local or key):
        raise InputError(
            f"On {host}, others could read users' histories. Set {access.KEY_VARIABLE} to a long "
            "random key, which clients send as `Authorization: Bearer KEY`."
        )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        _listening(host, port) as listener,
        closing(Watcher(model, exclude)) as watcher,
        tempfile.TemporaryDirectory(prefix="matchstage-metrics-") as metrics,
    ):
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics
        config = uvicorn.Config(
            # uvicorn spawns its workers on every platform, and never forks them.
            partial(_start_worker, watcher.publisher, metrics, os.fsencode(key), local),
            factory=True,
            workers=workers,
            http=Connection,
            ws="none",
            lifespan="off",
            interface="asgi3",
            # A URL may hold a visitor's item.
            access_log=False,
            log_level="warning",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
            timeout_worker_healthcheck=60,
        )
        supervisor = Multiprocess(config, [listener])
        watch = threading.Thread(target=_watch, args=(watcher, supervisor.should_exit))
        address = f"{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        logger.info(f"Serving {watcher.model!r} at http://{address} (workers: {workers}).")
        watch.start()
        try:
            supervisor.run()
        finally:
            supervisor.should_exit.set()
            watch.join()
        if any(
            process.exitcode == uvicorn.config.STARTUP_FAILURE for process in supervisor.processes
        ):
            raise OSError("A worker could not start.")


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2_048)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from error


def _watch(watcher: Watcher, stopping: threading.Event) -> None:
    while not stopping.wait(POLL_SECONDS):
        watcher.poll()


def _start_worker(served: Any, metrics: str, key: bytes, on_loopback: bool) -> Any:
    """Returns a new worker's application. The publisher arrives here as a `Subscriber`."""
    # prometheus_client reads its folder from the environment when it is imported.
    from matchstage.serve.app import App

    machine.keep_to_one_thread()
    served.receive()
    threading.Thread(target=_follow, args=(served, metrics), daemon=True).start()
    app = App(served, key, on_loopback)
    # Without the freeze, each full collection would walk every import while requests wait.
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)
    return app


def _follow(served: Subscriber, metrics: str) -> None:
    """Serves each new state. A worker that can no longer do so stops, and is replaced."""
    try:
        while True:
            if served.receive():
                # A refusal's traceback may hold the earlier model, and so its file.
                gc.collect()
    except EOFError, ConnectionError:
        # The supervisor was killed, and could not clean up.
        shutil.rmtree(metrics, ignore_errors=True)
    finally:
        signal.raise_signal(signal.SIGTERM)
