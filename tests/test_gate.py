"""info, and evaluate against another model or under rules and variety."""

import json
import re
import shlex
from datetime import timedelta
from pathlib import Path
from subprocess import PIPE, Popen

import numpy as np
import polars as pl
import pytest

import matchstage as ms
from matchstage.recommender.fitted_log import fitted_on
from tests.catalogs import attributes_for
from tests.logs import log_of, repeat_shop

RELEASED = Path(__file__).with_name("released")
ASK_THE_TEST = """matchstage() {
    printf '%q ' "$@" >&2; echo >&2; read -r code out; echo "$out"; return "$code"
}
"""
"""Has a script's commands run in the test's process, which saves a second on each."""


@pytest.fixture(scope="module")
def parts():
    return ms.splits.by_time(repeat_shop(200), timedelta(days=40))


@pytest.fixture(scope="module")
def files(parts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate")
    ms.Repeat().fit(parts.train).save(folder / "good")
    # Its items have other numbers, since it knows more of them.
    ms.Popular().fit(parts.train, catalog=attributes_for(["i1", "i2"], new=9)).save(folder / "bad")
    parts.targets.table().write_csv(folder / "later.csv")
    return folder


def test_info_describes_the_log_with_or_without_histories(cli, shop, tmp_path):
    catalog = attributes_for(shop.products["product"], new=3)
    model = ms.Popular().fit(shop.events, catalog=catalog).with_rules({"price": {"lt": 20}})
    model.without_histories().save(tmp_path / "m")
    found, events = json.loads(cli("info", tmp_path / "m", "--json").out), ms.read(shop.events)
    assert found == ms.info(model) | {"histories": False}
    counts = [found[key] for key in ("users", "items", "events", "format", "channels", "rules")]
    assert counts == [800, len(catalog), len(events), 2, ["popular"], ["price<20"]]
    assert found["last_time"] == f"{shop.events['date'].max():%Y-%m-%dT%H:%M:%SZ}"
    assert found["kinds"]["purchase"] == {"role": "target", "events": len(shop.orders)}
    assert f"Events:     {len(events):,}" in cli("info", tmp_path / "m").out
    assert "keep, unless they have a target event" in cli("info", tmp_path / "m").out
    with pytest.raises(ms.InputError, match="needs --histories"):
        ms.evaluate(model.without_histories(), targets=events)
    assert cli("info", tmp_path / "missing").code == 2


def test_info_reads_every_released_file(cli):
    for path in RELEASED.glob("*.format?"):
        outcome = cli("info", path, "--json")
        if ".index." in path.name:
            assert (outcome.code, "index alone" in outcome.err) == (2, True)
            continue
        found, model = json.loads(outcome.out), ms.load(path)
        assert found["format"] == int(path.name[-1])
        assert (found["users"], found["events"]) == (len(model.users), len(model.histories.items))
        assert cli("info", path).code == 0


@pytest.mark.parametrize(
    ("model", "other", "code"), [("bad", "good", 1), ("good", "bad", 0), ("good", "good", 0)]
)
def test_the_exit_code_is_the_gate(cli, files, parts, model, other, code):
    test = "--targets", files / "later.csv", "--against", files / other
    outcome = cli("evaluate", files / model, *test, "--json")
    found = json.loads(outcome.out)["against"]
    assert (outcome.code, found["worse"]) == (code, bool(code))
    own, others = (
        ms.evaluate(ms.load(files / name), parts.histories, parts.targets).metrics["ndcg@100"].mean
        for name in (model, other)
    )
    assert found["differences"]["ndcg@100"]["mean"] == pytest.approx(own - others)
    assert found["verdict"] in cli("evaluate", files / model, *test).out


@pytest.mark.parametrize(
    ("wins", "losses", "worse"), [(17, 23, False), (10, 30, True), (0, 4, False), (0, 8, True)]
)
def test_only_a_loss_beyond_chance_fails(wins, losses, worse):
    own, other = (ms.Popular().fit(log_of({"x": "ab", "y": best, "z": "c"})) for best in "ab")
    targets = log_of(dict(enumerate("a" * wins + "b" * losses)))
    shown = log_of(dict.fromkeys(range(wins + losses), "c"))
    found = ms.evaluate(own, shown, targets, k=1, against=other).against
    assert found.differences["ndcg@1"].mean == pytest.approx((wins - losses) / (wins + losses))
    assert found.worse == worse


def test_sessions_are_paired_too(files, parts):
    good, bad = ms.load(files / "good"), ms.load(files / "bad")
    found = ms.evaluate(bad, sessions=parts.targets, against=good).against
    alone = ms.evaluate(good, sessions=parts.targets).metrics
    assert found.metrics["ndcg@20"] == pytest.approx(alone["ndcg@20"])


def test_targets_that_one_model_was_fitted_on_do_not_count(files, parts, caplog):
    later, old = parts.targets.table(), ms.load(files / "good")
    middle = later["time"].median()
    new = ms.update(old, later.filter(pl.col("time") < middle))
    fair = ms.evaluate(new, targets=later.filter(pl.col("time") >= middle), against=old)
    found = ms.evaluate(new, targets=later, against=old)
    assert (found.cases, found.metrics["ndcg@20"].mean) == (
        fair.cases,
        fair.metrics["ndcg@20"].mean,
    )
    assert "favours it" not in caplog.text
    ms.evaluate(ms.update(old, later), targets=later, against=old)
    assert "favours it" in caplog.text


def test_new_items_and_variety_are_measured():
    names = {"a": "red mug", "b": "red mug", "c": "green tent", "n": "green tent"}
    catalog = {"item": list(names), "name": list(names.values())}
    model = ms.Popular().fit(log_of({1: "a", 2: "ab", 3: "abc"}), catalog=catalog)
    test = {"targets": log_of({1: "n", 2: "a"}), "seen": "keep", "k": [2, 4]}
    plain = ms.evaluate(model, **test)
    assert plain.new_items.cases == 1
    assert plain.new_items.metrics["ndcg@4"].mean == pytest.approx(1 / np.log2(5))
    assert plain.lists["new_item_share@4"].mean == 1 / 4
    assert plain.lists["variety@2"].mean == pytest.approx(0, abs=1e-5)
    assert ms.evaluate(model, **test, variety=0.9).lists["variety@2"].mean == pytest.approx(1)
    only = ms.evaluate(model, **test, only=["n"])
    assert (only.new_items.metrics["ndcg@2"].mean, only.metrics["ndcg@2"].mean) == (1, 0.5)


def test_compare_and_tune_use_the_catalogue(cli, shop, tmp_path, monkeypatch):
    # These items first sell in the last month, so only their names can find them.
    late = pl.col("date") > shop.orders["date"].max() - timedelta(days=30)
    orders = shop.orders.filter(late | ~pl.col("product").str.ends_with("0"))
    orders.write_csv(log := tmp_path / "log.csv")
    shop.products.with_columns(aisle=pl.col("product").str.head(1)).write_csv(tmp_path / "c.csv")
    given = log, "--catalog", tmp_path / "c.csv", "--split", "time:30d"
    for module in ("selection.compare", "models.auto.members"):
        monkeypatch.setattr(f"matchstage.{module}.can_train", lambda: False)
    plain = json.loads(cli("compare", *given, "--json").out)["models"]
    recalls = {
        name: one["new_items"]["metrics"]["recall@20"]["mean"] for name, one in plain.items()
    }
    assert recalls["content"] > 0 == recalls["ease"]
    shaped = "--models", "ease", "--variety", 0.7, "--max-per", "aisle=5", "--where", "aisle!=K"
    varied = json.loads(cli("compare", *given, *shaped, "--json").out)["models"]
    assert (
        varied["ease"]["lists"]["variety@20"]["low"] > plain["ease"]["lists"]["variety@20"]["high"]
    )
    assert "no column 'isle'" in cli("compare", *given, "--where", "isle=K").err

    settings = ms.Content(dimension=16, cycles=1)
    tuned = ms.tune(log, settings, trials=2, catalog=tmp_path / "c.csv", journal=tmp_path / "j")
    assert tuned.record.validation["trials"] == 2
    other = ms.tune(log, settings, trials=1, catalog=shop.products, journal=tmp_path / "j")
    assert other.record.validation["trials"] == 1


def test_the_nightly_script_holds_back_a_bad_day(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[1] / "docs" / "serving.md").read_text()
    script = re.search(r"### The nightly job.*?```bash\n(.*?)```", page, re.DOTALL)[1]
    script = ASK_THE_TEST + script

    def events(time, item, users):
        return pl.DataFrame({"user": [f"u{n}" for n in users], "item": item, "time": time})

    def night(morning):
        afternoon = events("2027-01-05 15:00", "liked", range(10, 50))
        rows = pl.concat([events("2027-01-05 09:00", morning, range(100, 400)), afternoon])
        rows.write_csv(tmp_path / "events-2027-01-05.csv")
        call = ["bash", "-c", script, "nightly.sh", "2027-01-05"]
        with Popen(call, stdin=PIPE, stderr=PIPE, text=True, bufsize=1) as shell:
            for line in shell.stderr:
                outcome = cli(*shlex.split(line))
                print(outcome.code, *outcome.out.split(), file=shell.stdin)
        return shell.returncode

    pl.DataFrame({"item": ["liked", "junk"], "price": [1, 2]}).write_csv(tmp_path / "products.csv")
    recent = [events(f"2026-{month:02}-15 10:00", "liked", range(10, 60)) for month in (1, 6, 12)]
    log = pl.concat([events("2025-12-30 10:00", "junk", range(10)), *recent])
    ms.Popular().fit(log).save(model := tmp_path / "shop.model")
    assert (night("junk"), ms.info(model)["events"]) == (1, 160)
    assert night("liked") == 0
    recorded = json.loads((tmp_path / "models.jsonl").read_text())
    assert (recorded["events"], recorded["first_time"]) == (150 + 340, "2026-01-15T10:00:00Z")
    assert not (tmp_path / "trial.model").exists()


@pytest.mark.parametrize("timed", [True, False])
def test_fitted_targets_are_those_that_a_set_finds(parts, timed):
    columns, train = ["user", "item", "time"][: 2 + timed], parts.train.table()
    asked = ms.read(pl.concat([train.tail(300), parts.targets.table()]).select(columns))
    fitted = set(train.select(columns).iter_rows())
    (found,) = fitted_on([ms.Popular().fit(parts.train)], asked)
    marked = set(asked.where(found).table().select(columns).iter_rows())
    assert marked == fitted & set(asked.table().select(columns).iter_rows())
