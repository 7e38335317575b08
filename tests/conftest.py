import io
import os
from pathlib import Path
from typing import NamedTuple

import polars as pl
import pytest
from hypothesis import HealthCheck, settings

import matchstage as ms
from matchstage.cli.main import run as run_command
from matchstage.data.shop import generate_shop
from matchstage.models.base import Model
from tests.logs import catalog_of

# Some tests import ONNX Runtime before matchstage does, which would turn its reports off.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)  # fmt: skip
settings.load_profile("quick")

if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    # Each takes its own cores. Torch's threads spin, and two processes' would all but stop both.
    cores, count = (
        sorted(os.sched_getaffinity(0)),
        int(os.environ.pop("PYTEST_XDIST_WORKER_COUNT", 1)),
    )
    os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) % count :: count] or cores)


@pytest.fixture(scope="session")
def shop():
    return generate_shop(customers=800)


@pytest.fixture(scope="session", autouse=True)
def catalog_for_content(shop):
    """Lets the tests of every model fit `content` too, by giving it a catalogue if they do not."""

    def fit(self, log, **options):
        if options.get("catalog") is None:
            options["catalog"] = catalog_of(log := ms.read(log), shop)
        return Model.fit(self, log, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ms.Content, "fit", fit)
        yield


@pytest.fixture(scope="session")
def log(shop):
    return ms.read(shop.orders)


@pytest.fixture(scope="session")
def split(log):
    return ms.splits.by_users(log, share=0.25)


@pytest.fixture
def write(tmp_path):
    """Put text or bytes in a file, and return its path."""

    def write(content, name="log.csv") -> Path:
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def table(self):
        assert self.code == 0, self.err
        types = {"rank": pl.Int64, "score": pl.Float32}
        return pl.read_csv(io.StringIO(self.out), infer_schema=False).cast(types)


@pytest.fixture
def cli(capsys):
    """Run the command in this process. A traceback fails the test."""

    def run(*arguments) -> Outcome:
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            run_command([str(argument) for argument in arguments])
        return Outcome(stop.value.code, *capsys.readouterr())

    return run
