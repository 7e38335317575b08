"""Runs servers in their own processes, on loopback, for the length of a `with` block."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from typing import NamedTuple

import psutil


class Server(NamedTuple):
    port: int
    process: subprocess.Popen

    @property
    def workers(self):
        children = psutil.Process(self.process.pid).children()
        return [one for one in children if "--multiprocessing-fork" in one.cmdline()]


@contextmanager
def running(arguments, log=None, **environment):
    """Runs `python -m` with the arguments, in which `{port}` becomes a free port."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [sys.executable, "-m", *(str(one).replace("{port}", str(port)) for one in arguments)]
    with subprocess.Popen(command, env=os.environ | environment, stderr=log) as process:
        try:
            while not _is_ready(port):
                if process.poll() is not None:
                    raise RuntimeError(f"{' '.join(command)} ended with {process.returncode}.")
                time.sleep(0.1)
            yield Server(port, process)
        finally:
            process.terminate()


def serving(model, *options, log=None, **environment):
    return running(["matchstage", "serve", model, "--port", "{port}", *options], log, **environment)


def _is_ready(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        connection.request("GET", "/ready")
        return bool(connection.getresponse().read())
    except ConnectionError:
        return False
    finally:
        connection.close()
