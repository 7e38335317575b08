"""Tests of commands that are killed or find the disk full, and of files with damaged bytes."""

import random
import resource
import subprocess
import sys
import time
from pathlib import Path

import pytest

import matchstage as ms
from tests.test_model_file import RELEASED

pytestmark = pytest.mark.slow
COMMANDS = {
    "fit": "fit log.csv --model ease -o m",
    "update": "update m log.csv -o m",
    "index": "index m --index exact -o m",
    "recommend": "recommend m --all -k 500 -o out.parquet",
}


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_the_earlier_file_or_the_whole_new_one_is_left(command, shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shop.orders.write_csv("log.csv")
    ms.EASE().fit(shop.orders.head(9_000)).save("m")
    Path("out.parquet").write_bytes(b"earlier")
    line = [sys.executable, "-m", "matchstage", *command.split()]
    earlier, started = (target := Path(line[-1])).read_bytes(), time.monotonic()
    subprocess.run(line, check=True, capture_output=True)
    whole, seconds, rng = target.read_bytes(), time.monotonic() - started, random.Random(command)
    assert whole != earlier

    target.write_bytes(earlier)
    limit = (len(whole) // 2,) * 2
    full = subprocess.run(
        line, capture_output=True, text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
    )  # fmt: skip
    assert (full.returncode, target.read_bytes()) == (2, earlier), full.stderr
    assert not list(tmp_path.glob(".*"))

    for moment in (None, rng.uniform(0.5, 1)):
        target.write_bytes(earlier)
        with subprocess.Popen(line, stderr=subprocess.DEVNULL) as process:
            while moment is None and process.poll() is None and not any(tmp_path.glob(".*.tmp")):
                time.sleep(0.0005)
            time.sleep((moment or 0) * seconds)
            process.kill()
        assert target.read_bytes() in (earlier, whole)


def test_damage_is_refused_or_harmless_within_caps_on_memory_and_time(tmp_path):
    """Flips bits in the zip's own headers, since those have no checksum."""
    script = f"""
import pathlib, random, re, resource, psutil, matchstage as ms
rng, path = random.Random(0), pathlib.Path({str(tmp_path / "m")!r})
files = sorted(pathlib.Path({str(RELEASED)!r}).glob("*.json"))
models = {{file: ms.load(file) for f in files if (file := f.with_suffix(".format1")).exists()}}
lists = {{file: model.recommend(model.items.tolist()[:3]) for file, model in models.items()}}
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30,) * 2)
for file, hits in lists.items():
    whole = file.read_bytes()
    headers = [found.start() for found in re.finditer(rb"PK[\\1\\3\\5\\6]", whole)]
    for _ in range(150):
        damaged = bytearray(whole)
        at = min(rng.choice(headers) + rng.randrange(100), len(whole) - 1)
        damaged[at] ^= 1 << rng.randrange(8)
        path.unlink(missing_ok=True)
        path.write_bytes(damaged)
        try:
            assert ms.load(path).recommend(models[file].items.tolist()[:3]) == hits
        except ms.InputError as error:
            assert str(path) in str(error)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
