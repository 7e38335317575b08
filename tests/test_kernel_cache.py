"""The disk cache of compiled kernels, and the private parts of Numba that it needs."""

import importlib
import inspect
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import matchstage as ms
from matchstage import kernels

SOURCES = {
    "constants": "FIRST = 1\nSECOND = 20\nimport numpy as np\nTABLE = np.array([300])\n",
    "helper": """
from matchstage.kernels import inlined
from sample.constants import TABLE

@inlined
def helper(x):
    return x + TABLE[0] + 4_000
""",
    "main": """
from matchstage.kernels import kernel
from sample import constants
from sample.constants import FIRST
from sample.helper import helper

@kernel
def total(x):
    return helper(x) + FIRST + constants.SECOND
""",
}
COMPILED, LOADED = (4_321, False), (4_321, True)


class Sample:
    """A package with one kernel, which is imported afresh for each run."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        for name, source in SOURCES.items():
            (folder / f"{name}.py").write_text(source)

    def edit(self, name, old, new):
        (self.folder / f"{name}.py").write_text(SOURCES[name].replace(old, new))

    def imported(self):
        for name in ("sample", *(f"sample.{name}" for name in SOURCES)):
            sys.modules.pop(name, None)
        return importlib.import_module("sample.main").total

    def run(self, argument=0):
        """Returns the kernel's result, and whether it came from the cache."""
        total = self.imported()
        return total(argument), bool(total.stats.cache_hits)

    @property
    def files(self):
        return list(self.folder.parent.rglob("*.nbk"))


@pytest.fixture
def sample(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    return Sample(tmp_path / "sample")


def refuse_writes(monkeypatch, folder):
    """Permissions would not stop root, who runs the tests in containers."""
    write = Path.write_bytes

    def guarded(path, data):
        if path.is_relative_to(folder):
            raise PermissionError(path)
        return write(path, data)

    monkeypatch.setattr(Path, "write_bytes", guarded)


def test_numba_still_calls_our_cache(sample):
    """If this fails after an upgrade, Numba has changed the private parts that kernels.py uses."""
    assert [sample.run(), sample.run()] == [COMPILED, LOADED], "Adapt kernels._Cache to this Numba."


def test_only_kernels_py_imports_numbas_internals():
    sources = Path(ms.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if "numba.core" in path.read_text()] == ["kernels.py"]


def test_each_argument_type_has_its_own_file(sample):
    assert [sample.run(0), sample.run(0.5)] == [COMPILED, (4_321.5, False)]
    assert [sample.run(0), sample.run(0.5)] == [LOADED, (4_321.5, True)]


@pytest.mark.parametrize(
    ("name", "old", "new", "result"),
    [
        ("constants", "= 1", "= 2", 4_322),
        ("constants", "20", "30", 4_331),
        ("constants", "300", "400", 4_421),
        ("helper", "4_000", "5_000", 5_321),
        ("main", "+ FIRST", "- FIRST", 4_319),
    ],
)
def test_a_change_to_anything_that_a_kernel_uses_recompiles_it(sample, name, old, new, result):
    sample.run()
    sample.edit(name, old, new)
    assert [sample.run(), sample.run()] == [(result, False), (result, True)]
    assert len(sample.files) == 1


def test_a_change_that_it_does_not_use_keeps_it(sample):
    sample.run()
    sample.edit("constants", "FIRST", "OTHER = 5\nFIRST")
    assert sample.run() == LOADED


def test_a_process_from_before_an_upgrade_caches_nothing_for_later_ones(sample):
    old = sample.imported()
    sample.edit("constants", "= 1", "= 2")
    assert old(0) == 4_321
    assert sample.run() == (4_322, False)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:500] + bytes([data[500] ^ 1]) + data[501:],
    ],
    ids=["empty", "cut short", "one bit flipped"],
)
def test_a_damaged_file_is_replaced(sample, damage):
    sample.run()
    (path,) = sample.files
    path.write_bytes(damage(path.read_bytes()))
    assert [sample.run(), sample.run()] == [COMPILED, LOADED]


def test_a_read_only_folder_is_read_and_new_kernels_go_to_the_users(sample, monkeypatch, tmp_path):
    sample.run()
    refuse_writes(monkeypatch, sample.folder)
    assert sample.run() == LOADED
    assert [sample.run(0.5), sample.run(0.5)] == [(4_321.5, False), (4_321.5, True)]
    assert sum(path.is_relative_to(tmp_path / "home") for path in sample.files) == 1


def test_with_nowhere_to_write_no_older_kernel_is_used(sample, monkeypatch, tmp_path):
    sample.run()
    refuse_writes(monkeypatch, tmp_path)
    sample.edit("constants", "= 1", "= 2")
    assert [sample.run(), sample.run()] == [(4_322, False)] * 2


def test_numba_cache_dir_replaces_pycache(sample, monkeypatch, tmp_path):
    sample.run()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "given"))
    assert [sample.run(), sample.run()] == [COMPILED, LOADED]
    assert sum(path.is_relative_to(tmp_path / "given") for path in sample.files) == 1


def fingerprints():
    found = {}
    for path in sorted((root := Path(ms.__file__).parent).rglob("*.py")):
        if "\n@kernel\n" in path.read_text():
            name = ".".join(path.relative_to(root.parent).with_suffix("").parts)
            module = importlib.import_module(name)
            for key, kernel in inspect.getmembers(module, numba.extending.is_jitted):
                found[f"{name}.{key}"] = kernels.fingerprint(kernel, "matchstage")
    return found


@pytest.mark.slow
def test_every_kernel_has_the_same_fingerprint_in_another_process():
    """Otherwise it would be compiled again by every command."""
    script = "from tests.test_kernel_cache import fingerprints; print(fingerprints())"
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=Path(__file__).parent.parent, text=True
    )
    assert len(fingerprints()) > 10
    assert printed.strip() == str(fingerprints())


@pytest.mark.slow
def test_cached_kernels_run_without_importing_the_compiler(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(3_000, 4))
    ms.index.build(vectors, "clustered", queries=vectors[:20], k=5).save(tmp_path / "index")
    script = """
import sys, matchstage as ms
ms.index.load("index").search([[1, 2, 3, 4]], 5)
ms.load(sys.argv[1]).recommend(k=5)
print("numba.np.arraymath" in sys.modules)
ms.EASE(solver="sparse").fit({"user": [1, 1, 2, 2], "item": list("abac")}).recommend(["a"])
"""
    model = Path(__file__).parent / "released" / "recvae.format1"
    command = [sys.executable, "-c", script, model]
    printed = [subprocess.check_output(command, cwd=tmp_path) for _ in range(2)]
    assert printed[-1].strip() == b"False"
