"""Lists for many users: choosing them, an exclusion list for each, and how results are shown."""

import polars as pl
import pytest

import matchstage as ms
from tests.logs import repeat_shop


@pytest.fixture(scope="module")
def model(log):
    return ms.Cooccurrence().fit(log)


def test_only_the_named_users_get_lists_in_their_order(model, log, caplog):
    everyone = model.recommend_many(k=3)
    table = model.recommend_many(k=3, users=[10_007, "nobody", "10002", 10_007.0])
    assert table["user"].to_list() == ["10007"] * 3 + ["nobody"] * 3 + ["10002"] * 3
    assert table.filter(user="10002").equals(everyone.filter(user="10002"))
    assert set(table.filter(user="nobody")["channel"]) == {"fallback"}
    assert "nobody" in caplog.text
    assert model.recommend_many(log, 3, users=["10002"]).equals(everyone.filter(user="10002"))
    assert model.recommend_many(users=[]).schema == everyone.schema


def test_each_user_has_their_own_exclusions(model, tmp_path):
    six = model.recommend_many(k=6)
    mailed = six.filter(pl.col("rank") <= 3, pl.col("user") < "10400")
    right = six.join(mailed, ["user", "item"], "anti", maintain_order="left")
    right = right.filter(pl.int_range(pl.len()).over("user") < 3).select("user", "item")
    mailed.write_parquet(tmp_path / "mailed.parquet")
    by_user = dict(mailed.group_by("user").agg("item").iter_rows())
    as_in_log = mailed.select(customer=pl.col("user").cast(float), product="item")
    ms.write_table(mailed, url := f"sqlite:///{tmp_path}/mail.db", "lists")
    stored = tmp_path / "mailed.parquet", ms.Database(url, "SELECT * FROM lists")
    tables = mailed, mailed.lazy(), as_in_log, as_in_log.to_dict(), ms.read(as_in_log)
    for exclude in (by_user, *tables, *stored):
        assert model.recommend_many(k=3, exclude=exclude).select("user", "item").equals(right)
    alone = model.recommend(user="10001", k=3, exclude=by_user)
    assert alone.items == right.filter(user="10001")["item"].to_list()
    assert model.recommend_many(k=6, exclude=mailed.clear()).equals(six)
    with pytest.raises(ms.InputError, match="with a user and an item column"):
        model.recommend_many(exclude=mailed.select("item", "rank"))


def test_exclusions_of_unknown_users_get_a_warning(model, caplog):
    model.recommend_many(users=["10002"], exclude={"10001": ["K003"]})
    assert "No user of the exclusions" not in caplog.text
    model.recommend_many(users=["10002"], exclude={"C-10002": ["K003"]})
    assert "No user of the exclusions" in caplog.text


@pytest.mark.slow
def test_exclusions_change_no_score_of_a_blend():
    model = ms.Auto(networks=False).fit(repeat_shop())
    for seen in ("keep", "drop"):
        six = model.recommend_many(k=6, seen=seen, users=["u1"])
        rest = model.recommend_many(k=5, seen=seen, users=["u1"], exclude=six.head(1))
        assert rest["item"].equals(six["item"][1:])
        assert rest["score"].to_list() == pytest.approx(six["score"][1:].to_list(), abs=1e-4)


@pytest.mark.parametrize("name", ["mailed.csv", "mailed.jsonl", "mailed.parquet"])
def test_the_command_takes_its_own_output_beside_a_plain_list(model, cli, tmp_path, write, name):
    model.save(path := tmp_path / "m")
    assert cli("recommend", path, "--all", "-k", 2, "-o", tmp_path / name).code == 0
    best = model.recommend_many(k=4)
    banned = best["item"][2]
    files = "--exclude", tmp_path / name, "--exclude", write(banned, "banned.txt")
    table = cli("recommend", path, "--all", "-k", 1, *files).table
    later = best.filter(pl.col("rank") > 2, pl.col("item") != banned)
    assert table["item"].equals(later.unique("user", keep="first", maintain_order=True)["item"])


def test_a_large_log_with_no_known_item_is_refused(model):
    strange = {"user": list(range(60)), "item": ["other"] * 60}
    with pytest.raises(ms.InputError, match="knows no item"):
        model.recommend_many(strange)
    assert set(model.recommend_many(strange, force=True)["channel"]) == {"fallback"}


def test_a_notebook_shows_users_text_as_text(model):
    tag = "<script>alert(1)</script>"
    named = model.with_catalog({"item": ["K003", tag], "name": [tag, tag]})
    for result in (
        named.recommend([tag + "?"], only=["K003", tag], where={"name": [tag, tag + "!"]}),
        named.explain("K004", ["K003", tag + "?"]),
    ):
        page = result._repr_html_()
        assert "<script" not in page
        assert "<td>&lt;script&gt;" in page
    assert model.recommend(k=500)._repr_html_().count("<tr>") == 101


def test_a_notebook_shows_metrics_as_a_table(model, log):
    found = ms.evaluate(model, targets=log, k=[5], seen="keep", against=model)
    mean = f"<td>{found.metrics['ndcg@5'].mean:.4g}</td>"
    assert f"<td>ndcg@5</td>{mean}" in (page := found._repr_html_())
    assert (f"{mean}</tr>" in page, "cannot tell" in page) == (True, True)
    assert "<tr><td>popular</td>" in ms.compare(log, [])._repr_html_()
