"""Runs the checks in on_a_cluster.py, in a network namespace that has nothing but loopback."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.nodes import ISOLATED

pytestmark = pytest.mark.slow


def test_on_a_cluster():
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], check=False).returncode:
        pytest.skip("This machine cannot make a network namespace.")
    checks = Path(__file__).with_name("on_a_cluster.py")
    command = [*ISOLATED, sys.executable, "-m", "pytest", "-x", "--tb=short", checks]
    run = subprocess.run(command, capture_output=True, text=True, timeout=800, check=False)
    assert run.returncode == 0, run.stdout + run.stderr


def test_ray_is_imported_only_when_asked_for(write, tmp_path):
    code = """
import sys, matchstage as ms, matchstage.cli.main as cli
from matchstage.models.registry import MODELS
MODELS["own"] = type("Own", (ms.Popular,), {"name": "own", "__module__": "own"})
try: cli.main()
finally: print(*sys.modules)
"""
    fit = ["fit", write("user,item\nu,a\nu,b\n"), "-o", tmp_path / "m", "--model", "own"]
    command = [sys.executable, "-c", code, *fit, "--cluster", "local"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "own is fitted on this machine" in run.stderr
    assert {"matchstage.cluster", "ray"} & set(run.stdout.split()) == {"matchstage.cluster"}
