"""compare, its report, and tune."""

import json
import re
from datetime import timedelta

import polars as pl
import pytest

import matchstage as ms
from matchstage.models.registry import MODELS
from matchstage.models.space import Between
from tests.logs import repeat_shop


@pytest.fixture(scope="module")
def orders(tmp_path_factory):
    path = tmp_path_factory.mktemp("selection") / "orders.csv"
    repeat_shop().with_columns(name="<script>$" + pl.col("item")).write_csv(path)
    return path


def test_compare_gives_each_setting_to_the_models_that_have_it(cli, orders):
    asked = "compare", orders, "--json", "--set", "channels=popular,repeat"
    found = json.loads(cli(*asked, "--models", "auto,ease", "--set", "ridge=7").out)["models"]
    assert found["auto channels=popular,repeat"]["channels"] == ["popular", "repeat"]
    assert "ease ridge=7.0" in found
    assert "no setting ridge in auto" in cli(*asked, "--set", "ridge=7").err


def test_tune_blends_the_best_of_each_named_channel(cli, orders, tmp_path):
    options = "--set", "channels=popular,ease", "--trials", 4, "-o", tmp_path / "m"
    assert cli("tune", orders, *options).code == 0
    channels, alone = ms.load(tmp_path / "m").record.channels, ms.tune(orders, "ease", trials=4)
    assert [*channels] == ["popular", "ease"]
    assert channels["ease"] == alone.record.settings
    assert channels["ease"]["dropout"] != ms.EASE().dropout


def test_compare_gives_the_figures_of_evaluate_and_adds_the_baselines(cli, orders):
    found = json.loads(
        cli("compare", orders, "--models", "ease", "--split", "time:30d", "--json").out
    )
    assert set(found["models"]) == {"popular", "repeat", "cooccurrence", "ease"}
    split, best = ms.splits.by_time(orders, timedelta(days=30)), found["models"][found["best"]]
    for name, one in found["models"].items():
        truth = ms.evaluate(MODELS[name]().fit(split.train), split.histories, split.targets)
        assert one["metrics"]["ndcg@20"] == pytest.approx(truth.metrics["ndcg@20"]._asdict())
        gap = one["metrics"]["ndcg@20"]["mean"] - best["metrics"]["ndcg@20"]["mean"]
        assert one["difference"]["mean"] == pytest.approx(gap)
        assert gap <= 0
        assert list(one["recall_by_k"].values()) == sorted(one["recall_by_k"].values())
        assert sum(part["cases"] for part in one["by_length"].values()) == found["cases"]
    repeat = found["models"]["repeat"]["targets"]
    assert repeat["repeats"]["metrics"]["recall@20"]["mean"] > 0.8
    assert repeat["new items"]["metrics"]["recall@20"]["mean"] < 0.1


def test_the_verdict_admits_a_tie(orders):
    found = ms.compare(orders, [ms.Repeat(trend=0.3)], seen="keep")
    assert "cannot tell it from repeat" in found.verdict
    assert "gives the best lists" in ms.compare(orders, [], seen="drop").verdict


def test_a_few_users_give_no_verdict_and_no_model_hides_another():
    found = ms.compare(repeat_shop(9), [ms.EASE(preset="paper", ridge=n) for n in (5, 50)])
    assert "too few users" in found.verdict
    assert {"ease paper ridge=5.0", "ease paper ridge=50.0"} < set(found.models)


def test_the_report_is_one_page_in_which_names_stay_text(cli, orders, tmp_path):
    page = tmp_path / "report.html"
    outcome = cli("compare", orders, "--models", "ease", "--report", page, "--catalog", orders)
    text = page.read_text()
    assert re.search("<h1>(.*)</h1>", text)[1] == outcome.out.splitlines()[0]
    assert (text.count("<svg"), "&lt;script&gt;$i" in text) == (4, True)
    assert not re.search(r'<script|<link|src=|href="[^#]|url\([^#]', text)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("compare --models eas", "no model 'eas'"),
        ("compare --split time:30", "such as 90s"),
        ("compare --split time:900d", "Choose another period"),
        ("compare --split random", "no split 'random'"),
        ("compare --split time --time-col none", "no times"),
        ("compare --report LOG", "would overwrite"),
        ("tune --model auto -o OUT", "nothing to tune"),
        ("tune --model ease -o OUT --trials 0", "trials must be"),
        ("tune --model ease -o OUT --budget soon", "--budget takes"),
    ],
)
def test_mistakes_are_named(cli, orders, tmp_path, call, message):
    command, *rest = call.replace("LOG", str(orders)).replace("OUT", str(tmp_path / "m")).split()
    outcome = cli(command, orders, *rest)
    assert (outcome.code, message in outcome.err) == (2, True), outcome.err


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_both_ends_of_every_search_space_are_valid(model):
    for key, span in (model.space | model.ordered_space | model.timed_space).items():
        assert isinstance(span, Between) or len(span) > 1
        assert [getattr(model(**{key: end}), key) for end in span] == list(span)


def test_tune_keeps_given_settings_and_never_does_worse_than_them(orders):
    model = ms.tune(orders, ms.EASE(dropout=0.1), trials=8)
    assert model.record.settings["dropout"] == 0.1
    assert model.record.validation["ndcg@100"] > model.record.validation["untuned ndcg@100"]
    assert len(model.histories.items) == len(ms.read(orders))


def test_a_resumed_search_ends_where_an_unbroken_one_does(cli, orders, tmp_path):
    def tune(name, trials, *more):
        call = "--model", "cooccurrence", "--trials", trials, "-o", tmp_path / name
        return cli("tune", orders, *call, *more).err

    tune("whole", 10)
    tune("parts", 4)
    with (tmp_path / "parts.trials").open("a") as journal:
        journal.write('{"op_code": 4, "cut sh')
    assert re.findall(r"Trial (\d+)", tune("parts", 10)) == ["5", "6", "7", "8", "9", "10"]
    assert (tmp_path / "parts").read_bytes() == (tmp_path / "whole").read_bytes()
    assert "Trial 1:" in tune("parts", 1, "--split", "users")


@pytest.mark.parametrize("mine", ["mine", "my\nnotes", "my\nnotes\n"])
def test_another_file_is_not_taken_for_a_journal(orders, write, mine):
    journal = write(mine, "m.trials")
    with pytest.raises(ms.InputError, match="Move it away"):
        ms.tune(orders, "ease", trials=1, journal=journal)
    assert journal.read_text() == mine


@pytest.mark.slow
def test_networks_that_fall_behind_are_given_up(log, caplog):
    caplog.set_level("INFO")
    ms.tune(log, ms.MultDAE(hidden=16, latent=16, cycles=4, patience=None), trials=10)
    assert "given up, as it was behind" in caplog.text


@pytest.mark.parametrize(("rescaled", "tried"), [(True, "gamma"), (False, "beta")])
def test_tune_tries_only_settings_that_act(orders, caplog, rescaled, tried):
    caplog.set_level("INFO")
    ms.tune(orders, ms.RecVAE(beta_rescaling=rescaled, cycles=1, hidden=8, latent=8), trials=1)
    (tuned,) = re.findall(r"Tuning (.*?) on", caplog.text)
    assert {"beta", "gamma"}.intersection(tuned.split(", ")) == {tried}


def test_a_mistyped_device_is_refused_and_not_left_out(cli, orders):
    outcome = cli("compare", orders, "--models", "recvae", "--device", "cdua")
    assert (outcome.code, outcome.out) == (2, "")
    assert "cdua" in outcome.err
