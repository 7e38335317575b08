"""Tests of `content`, and of new items in `auto` and in updates."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import matchstage as ms
from matchstage.data.attributes import ItemTable, Labels, Numbers
from matchstage.data.terms import terms_of
from matchstage.data.vocabulary import Vocabulary
from matchstage.encoders.content import SCALE
from matchstage.evaluation.holdout import hold_out
from matchstage.models.auto.new_items import with_new_items
from matchstage.models.base import Model
from matchstage.models.term_vectors import gradient
from matchstage.ragged import Ragged
from matchstage.recommender.catalog import Catalog
from tests.logs import START, log_of, repeat_shop

SMALL = ms.Content(dimension=32)


@pytest.fixture(scope="module")
def products(shop):
    return shop.products.select("product", "name")


@pytest.fixture(scope="module")
def erased(shop):
    """The orders without every fifth product, and the orders of those."""
    is_new = pl.col("product").str.tail(3).cast(int) % 5 == 0
    return shop.orders.filter(~is_new), shop.orders.filter(is_new)


@pytest.fixture(scope="module")
def blended(erased, products):
    return ms.Auto(networks=False).fit(erased[0], catalog=products)


def hit_rate(model, later):
    lists = model.recommend_many(k=10, only=later["product"].unique())
    hits = lists.join(later, left_on=["user", "item"], right_on=["customer", "product"])
    return len(hits) / len(later)


def as_form(products, form):
    """Returns a catalogue that says what the names do, in another type of column."""
    words = products["name"].str.split(" ")
    colour, thing = words.list.get(1), words.list.last()
    numbers = [column.rank("dense") for column in (colour, thing)]
    vectors = np.hstack([np.eye(40)[column] for column in numbers])
    columns = {
        "text": {"name": products["name"]},
        "categories": {"colour": colour, "group": thing},
        "codes": {"shade": numbers[0], "subclass": 110_000 + numbers[1] * 37},
        "list": {
            "tags": pl.DataFrame([colour, thing.alias("t")]).select(pl.concat_list("*"))[:, 0]
        },
        "embedding": {
            "picture": (5 + vectors @ np.random.default_rng(0).random((80, 48))).tolist()
        },
    }
    return pl.DataFrame({"item": products["product"], **columns[form]})


@pytest.mark.parametrize("form", ["text", "categories", "codes", "list", "embedding"])
def test_new_items_are_ranked_by_any_type_of_column(erased, products, form):
    # Ten of 144 items, chosen by chance, would find 7%.
    assert hit_rate(SMALL.fit(erased[0], catalog=as_form(products, form)), erased[1]) > 0.25


def test_training_finds_what_shared_words_alone_cannot(erased, products):
    catalog = as_form(products, "categories").drop("colour")
    plain, trained = (
        ms.Content(dimension=64, cycles=cycles).fit(erased[0], catalog=catalog).similar("K005", 100)
        for cycles in (0, 4)
    )
    # No column names the aisle, K. Of its 120 items, 24 are teapots as K005 is.
    assert sum(item.startswith("K") for item in plain.items) < 60
    assert sum(item.startswith("K") for item in trained.items) > 90


def test_the_gradient_equals_autograd():
    torch = pytest.importorskip("torch")
    sums = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
    runs, shown = Ragged.of([[0, 1, 2], [2, 3, 4, 5]]), np.array([1, 0, 0, 1, 1, 0, 0], bool)
    given = torch.tensor(sums, requires_grad=True)
    items, loss = torch.nn.functional.normalize(given), 0
    for inputs, targets in ([0], [1, 2]), ([2, 3], [4, 5]):
        logits = SCALE * items @ torch.nn.functional.normalize(items[inputs].sum(0), dim=0)
        others = [item for item in range(6) if item not in inputs]
        loss -= (logits[targets] - logits[others].logsumexp(0)).sum()
    loss.backward()
    np.testing.assert_allclose(gradient(sums, runs, shown), given.grad, atol=1e-4)


def test_terms_are_what_items_share():
    columns = (
        Labels.of("name", "text", [1, 1, 1], ["Red tea-pot", "red TEA 茶壺", "茶"]),
        Labels.of("path", "category", [1, 1, 0], ["Home > Pots", "Home > Cups"]),
        Numbers("price", "number", np.array([12.5, 12.9, np.nan])),
    )
    terms = terms_of(ItemTable(Vocabulary.number([*"abc"])[0], None, columns))
    assert [name.partition("\t")[2] for name in terms.names] == [
        *("red", "tea", "茶", "red tea", "home"),
        *("1.0e1.0", "12.0e1.0"),
    ]
    assert terms.of_items.sum(1).tolist() == [6, 7, 1]


@pytest.mark.parametrize(
    ("catalog", "message"),
    [(None, "--catalog"), ({"item": [*"ab"], "name": ["mug", "pen"]}, "share a word")],
)
def test_it_needs_attributes(catalog, message):
    with pytest.raises(ms.InputError, match=message):
        Model.fit(SMALL, log_of({"u": "ab"}), catalog=catalog)


def test_an_item_with_no_attributes_comes_last_and_makes_no_query():
    catalog = {"item": [*"abd"], "name": ["red mug", "red pot", "blue mug"]}
    model = SMALL.fit(log_of({"u": "ab", "v": "ac"}), catalog=catalog)
    assert model.recommend(["a"]).items[-1] == "c"
    assert model.recommend(["c"]).fallback
    assert not model.recommend(["d"]).fallback


class TestAuto:
    def test_new_items_compete_with_old_ones(self, blended, erased):
        assert "content" in blended.record.channels
        assert hit_rate(blended, erased[1]) > 0.25
        share = blended.recommend_many(k=100)["item"].is_in(erased[1]["product"].implode()).mean()
        assert 0.005 < share < 0.3

    def test_a_new_item_is_explained_and_exported(self, blended, tmp_path):
        found = blended.explain("K005", ["K003", "G121"], seen="drop")
        assert (found.reasons[0].item, found.reasons[0].channel) == ("K003", "content")
        blended.export(tmp_path)
        assert len(np.load(tmp_path / "item_vectors.npy")) == len(blended.items) == 720

    @pytest.mark.parametrize("first", [[], ["content"]])
    def test_exported_ids_run_beside_their_arrays(self, first, tmp_path):
        catalog = {"item": [*"abcn"], "name": ["red mug", "pen", "ink pen", "big red mug"]}
        model = ms.Auto(channels=[*first, "popular"]).fit(
            log_of({"u": "ab", "v": "bc"}), catalog=catalog, where={"item": {"not": "b"}}
        )
        # A channel that reads histories and has no row for the new item, as a network has none.
        *others, last = model.retriever.channels
        encoder = SMALL.fit(log_of({"u": "abc"}), catalog=catalog).retriever.channels[0].encoder
        channels = [*others, replace(last, encoder=encoder)]
        replace(model, retriever=replace(model.retriever, channels=channels)).export(tmp_path)
        ids = {file.stem: file.read_text().split() for file in tmp_path.glob("*.txt")}
        for prefix in ("", *(f"{name}_" for name in first)):
            assert len(ids[f"{prefix}items"]) == len(np.load(tmp_path / f"{prefix}item_bias.npy"))
        assert sorted(ids["popular"]) == sorted(ids["items"]) == [*"abc"]
        assert sorted(ids["on_offer"]) == [*"acn"]

    def test_a_log_too_small_to_choose_on_still_lists_new_items(self):
        catalog = {"item": [*"abcde"], "name": ["red mug", "pen", "ink pen", "big red mug", "ink"]}
        hits = ms.Auto().fit(log_of({"u": "ab", "v": "bc"}), catalog=catalog).similar("a")
        assert hits.items.index("d") < hits.items.index("e")
        assert hits.channels[hits.items.index("d")] == "content"

    def test_hidden_items_leave_the_training_part_and_stay_targets(self, log, products):
        before = hold_out(log, "users", 0, items=Catalog.of(log, products).ids)
        after = with_new_items(before, drop_seen=True)
        hidden = set(before.train.items.tolist()) - set(after.train.items.tolist())
        targets = [sorted(one.items.take(one.kept.targets.values)) for one in (before, after)]
        assert len(hidden) == len(before.train.items) // 20
        assert targets[0] == targets[1]
        assert hidden & set(targets[1])

    def test_named_channels_are_all_kept(self, cli, shop, tmp_path):
        shop.orders.write_csv(orders := tmp_path / "orders.csv")
        fit = cli("fit", orders, "--set", "channels=Popular,ease", "-o", tmp_path / "m")
        assert (fit.code, [*ms.load(tmp_path / "m").record.channels]) == (0, ["popular", "ease"])

    @pytest.mark.parametrize(
        ("settings", "message"),
        [
            ({"channels": "eas"}, "no model 'eas'.*ease"),
            ({"channels": ["auto"]}, "other than auto"),
            ({"channels": "recvae", "networks": False}, "networks is false"),
            ({"channels": "ease,content"}, "content cannot be fitted.*--catalog"),
        ],
    )
    def test_a_wrong_channel_is_refused(self, settings, message):
        with pytest.raises(ms.InputError, match=message):
            ms.Auto(**settings).fit(log_of({"u": "ab"}))


class TestUpdates:
    TODAY = pl.DataFrame({"product": ["K999"], "name": ["Large red teapot"]})

    def test_a_new_product_is_listed_with_no_log_and_no_histories(self, blended, tmp_path):
        ms.update(blended.without_histories(), catalog=self.TODAY).save(tmp_path / "m")
        model = ms.load(tmp_path / "m")
        # K001 has the same name.
        assert "K999" in model.recommend(["K001", "K002"], k=100).items
        assert "K001" in model.similar("K999", k=5).items
        assert ms.update(model, catalog=self.TODAY) is model

    def test_an_index_is_made_again_only_if_it_was_approximate(self, erased, products, caplog):
        exact = SMALL.fit(erased[0], catalog=products)
        for model, kind in (exact, "exact"), (exact.with_index("clustered"), "clustered"):
            caplog.clear()
            with caplog.at_level("INFO", "matchstage"):
                index = ms.update(model, catalog=self.TODAY).retriever.channels[0].index
            assert (index.kind, len(index), "Index:" in caplog.text) == (kind, 721, kind != "exact")

    def test_a_new_item_that_sells_is_new_no_longer(self, blended, erased):
        sold = erased[1].filter(product="K005")
        model = ms.update(blended, sold, catalog=self.TODAY)
        rows = model.catalog.rows(["K005", "K010", "K999"])
        assert model.catalog.is_new(rows).tolist() == [False, True, True]
        assert model.catalog.names_of(rows[2:]) == ["Large red teapot"]
        assert len(model.recommend(["K005"], k=10**6)) == 720

    def test_stored_rules_follow_todays_stock(self):
        catalog = {"item": [*"abc"], "in_stock": [True, True, False]}
        model = ms.Popular().fit(log_of({"u": "abc"}), catalog=catalog, where={"in_stock": True})
        today = ms.update(model, catalog={"item": [*"acd"], "in_stock": [False, True, True]})
        assert sorted(model.recommend().items) == [*"ab"]
        assert sorted(today.recommend().items) == [*"bcd"]
        assert sorted(ms.update(today, log_of({"v": "ae"})).recommend().items) == [*"bcd"]
        assert sorted(ms.update(today, where={}).recommend().items) == [*"abcd"]

    def test_items_that_a_stored_rule_has_no_value_for_are_reported(self, caplog):
        catalog = {"item": [*"ab"], "in_stock": [True, False]}
        model = ms.Popular().fit(log_of({"u": "ab"}), catalog=catalog, where={"in_stock": True})
        assert "no value" not in caplog.text
        ms.update(model, catalog={"item": [*"ad"], "price": [2.5, 3]})
        assert "1 item with no value for in_stock, such as 'd'" in caplog.text

    @pytest.mark.parametrize("later", [[[0.5, 1.0, 2.0], [1.0, 0.5, 0.0]], [2.5, 3.5]])
    def test_an_emptied_column_is_reported_and_may_change_its_shape(self, later, caplog):
        catalog = {"item": [*"ab"], "name": ["red mug", "red pot"], "x": [[0.5, 1.0], [1.0, 0.5]]}
        model = SMALL.fit(log_of({"u": "ab"}), catalog=catalog)
        model = ms.update(model, catalog={"item": [*"ab"], "x": [None, None]})
        assert "is empty, which erases 2 values" in caplog.text
        model = ms.update(model, catalog={"item": [*"ab"], "x": later})
        assert model.catalog.columns[1].values[model.catalog.rows([*"ab"])].tolist() == later
        assert model.recommend(["a"]).channels == ["content"]

    def test_expiry_leaves_what_a_fit_on_the_kept_events_would(self):
        orders = repeat_shop(customers=80)
        old, kept = (
            orders.filter(pl.col("time").is_between(*(START + timedelta(weeks=w) for w in weeks)))
            for weeks in ((0, 35), (29, 39))
        )
        model = ms.update(ms.EASE().fit(old), orders, keep="70d")
        assert model.recommend_many().equals(ms.EASE().fit(kept).recommend_many())
        assert ms.update(model, orders, keep="70d") is model

    @pytest.mark.parametrize("model", [ms.Popular(), SMALL])
    def test_a_whole_catalogue_lets_retired_items_expire(self, model):
        def day(number):
            items = [f"i{number + at}" for at in range(6)]
            time = START + timedelta(days=number)
            log = pl.DataFrame({"user": [*"aabb"], "item": items[:4], "time": time})
            return log, pl.DataFrame({"item": items, "brand": [*"xyxyxy"]})

        model = model.fit(day(0)[0], catalog=day(0)[1])
        for log, catalog in map(day, range(1, 6)):
            model = ms.update(model, log, catalog=catalog, keep="1d")
        assert set(model.items.tolist()) == {f"i{number}" for number in range(4, 11)}
        log, catalog = day(6)
        changes_only = ms.update(model, log, catalog=catalog.tail(1), keep="1d")
        assert set(changes_only.items.tolist()) == {f"i{number}" for number in range(4, 12)}

    def test_a_log_from_the_future_does_not_erase_the_model(self):
        model = ms.Popular().fit(orders := repeat_shop(customers=40))
        misdated = orders.with_columns(pl.col("time").dt.offset_by("15y"))
        with pytest.raises(ms.InputError, match="in the future"):
            ms.update(model, misdated, keep="365d")
        assert ms.info(ms.update(model, misdated, keep="365d", force=True))["first_time"] > "2040"

    @pytest.mark.parametrize(
        ("columns", "keep", "message"),
        [(["user", "item"], "30d", "no times"), (["*"], "12m", "m means minutes")],
    )
    def test_an_expiry_that_cannot_be_meant_is_refused(self, columns, keep, message):
        with pytest.raises(ms.InputError, match=message):
            ms.update(ms.Popular().fit(repeat_shop(customers=40).select(columns)), keep=keep)
