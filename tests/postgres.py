"""Runs a PostgreSQL server on loopback, for the tests and the benchmarks."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

USER, PASSWORD = "shop", "s3cr@t/Zq#x:9%&y?"


def programs():
    """Returns the folder of the server's programs, or None. Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


@contextmanager
def running_postgres():
    """Gives the URL of a new server, which wants a password and stops with the block."""
    # The server refuses to run as root.
    as_user = {"user": "nobody", "extra_groups": []} if os.getuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        Path(folder, "password").write_text(PASSWORD)
        for path in (folder, Path(folder, "password")) if as_user else ():
            shutil.chown(path, "nobody")
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, **as_user}
        setup = (
            f"-D data -U {USER} --pwfile=password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        )
        subprocess.run([programs() / "initdb", *setup.split()], check=True, **options)
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
        probe.close()
        start = [
            programs() / "postgres",
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            port,
            "-k",
            "",
            "-F",
        ]
        with subprocess.Popen(start, stderr=subprocess.DEVNULL, **options) as server:
            try:
                ready = [programs() / "pg_isready", "-q", "-h", "127.0.0.1", "-p", port]
                while subprocess.run(ready, check=False).returncode:
                    assert server.poll() is None, "PostgreSQL did not start."
                    time.sleep(0.05)
                yield f"postgresql://{USER}:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGQUIT)
