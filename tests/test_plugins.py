"""Tests that an installed package can add a model."""

import pytest

import matchstage as ms
from matchstage.models.registry import MODELS

SOURCE = "import matchstage as ms\nclass Mine(ms.Cooccurrence):\n    name = 'mine'\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    def installed(module, source):
        (tmp_path / f"{module}.py").write_text(source)
        (about := tmp_path / f"{module}-1.dist-info").mkdir()
        (about / "METADATA").write_text(f"Name: {module}\nVersion: 1\n")
        (about / "entry_points.txt").write_text(f"[matchstage.models]\nmine = {module}:Mine\n")
        monkeypatch.syspath_prepend(tmp_path)

    yield installed
    MODELS.pop("mine", None)
    MODELS.pop("My-Model", None)


def test_the_command_line_knows_it_and_auto_blends_it(install, cli, shop, tmp_path):
    install("good_plugin", SOURCE)
    shop.orders.write_csv(orders := tmp_path / "orders.csv")
    model = tmp_path / "m"
    assert cli("fit", orders, "--set", "channels=mine,ease", "-o", model).code == 0
    del MODELS["mine"]
    assert "mine" in set(cli("recommend", model, "--all").table["channel"])
    updated = ms.update(ms.load(model), shop.orders.head(3).with_columns(customer=7))
    assert [*updated.record.channels] == ["mine", "ease"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("1 / 0", "division"),
        ("Mine = 3", "not a Model"),
        (SOURCE.replace("name = 'mine'", "pass"), "other than cooccurrence"),
    ],
)
def test_a_broken_one_is_named_and_stops_none_of_ours(install, cli, source, message):
    install(module := f"broken_{len(source)}", source)
    outcome = cli("settings", "mine")
    assert (outcome.code, module in outcome.err, message in outcome.err) == (2, True, True)
    assert cli("settings", "ease").code == 0


def test_one_is_found_beside_a_broken_one_by_either_name(install, cli):
    install("a_broken_plugin", "1 / 0")
    install("renamed_plugin", SOURCE.replace("'mine'", "'My-Model'"))
    assert [cli("settings", name).code for name in ("mine", "My-Model")] == [0, 0]
    listing = cli("settings")
    assert ("My-Model" in listing.out, "a_broken_plugin" in listing.err) == (True, True)
