"""Rules, caps and variety on one model. tests/test_contract.py has them for every model."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest

import matchstage as ms
from matchstage.recommender import catalog as catalog_module
from matchstage.recommender.rules import parse_rules
from tests.catalogs import attributes_for, capped

brand, tags, price, stock, added = map(pl.col, ["Brand", "tags", "price", "in_stock", "added"])


@pytest.fixture(scope="module")
def plain(log):
    return ms.EASE().fit(log)


@pytest.fixture(scope="module")
def products(plain):
    return attributes_for(plain.items.tolist(), new=30)


@pytest.fixture(scope="module")
def model(plain, products):
    return plain.with_catalog(products)


@pytest.fixture(scope="module")
def path(model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("rules") / "m")
    return path


@pytest.mark.parametrize(
    ("where", "texts", "passes"),
    [
        ({"brand": "Acme"}, ["BRAND = Acme"], brand == "Acme"),
        (
            {"Brand": ["Über", "Smith, Jones"]},
            ['brand=U\u0308ber, "Smith, Jones"'],
            brand.is_in(["Über", "Smith, Jones"]),
        ),
        ({"brand": {"not": ["Acme"]}}, ["brand!=Acme"], brand.ne_missing("Acme")),
        ({"tags": "eco"}, ["tags=eco"], tags.list.contains("eco")),
        ({"tags": {"not": "eco"}}, ["tags!=eco"], ~tags.list.contains("eco").fill_null(False)),
        (
            [{"tags": "eco"}, {"tags": "gift"}],
            ["tags=eco", "tags=gift"],
            tags.list.contains("eco") & tags.list.contains("gift"),
        ),
        ({"price": {"lt": 20}}, ["price<20"], price < 20),
        (
            {"price": {"gt": 5, "le": np.int8(20)}},
            ["price>5", "price<=2e1"],
            price.is_in([19.99, 20]),
        ),
        ({"price": {"ge": np.float32(19.99)}}, ["price>=19.99"], price >= 19.99),
        ({"price": np.array([20, 5])}, ["price=20.00,5"], price.is_in([5.0, 20.0])),
        ({"price": {"not": 20}}, ["price!=20"], price.ne_missing(20)),
        ({"in_stock": True}, ["in_stock=yes", "in_stock=1", "in_stock=TRUE"], stock),
        ({"in_stock": np.False_}, ["in_stock=no"], ~stock),
        ({"in_stock": {"not": 0}}, ["in_stock!=false"], stock.ne_missing(False)),
        ({"added": date(2027, 1, 5)}, ["added=2027-01-05"], added.dt.day() == 5),
        ({"added": {"le": "2027-01-05"}}, ["added<=2027-01-05"], added.dt.day() <= 5),
        ({"added": {"gt": np.datetime64("2027-01-05")}}, ["added>2027-01-05"], added.dt.day() > 5),
        ({"added": {"lt": "2027-01-05"}}, ["added<2027-01-05"], added.dt.day() < 5),
        (
            {"added": {"ge": datetime(2027, 1, 5, 10)}},
            ["added>=2027-01-05T12:00:00+02:00"],
            added >= datetime(2027, 1, 5, 10),
        ),
        ({"item": ["K003", "new1"]}, ["product=K003,new1"], pl.col("item").is_in(["K003", "new1"])),
    ],
)
def test_a_rule_passes_the_right_items(model, products, path, cli, caplog, where, texts, passes):
    right = set(products.filter(passes)["item"])
    assert 0 < len(right) < len(products)
    assert set(model.recommend(["G130"], 10**6, seen="keep", where=where).items) == right
    assert not caplog.records
    flags = [part for text in texts for part in ("--where", text)]
    listed = cli("recommend", path, "--items", "G130", "--seen", "keep", "-k", 10**6, *flags)
    assert set(listed.table["item"]) == right


def test_codes_compare_as_numbers_and_as_text(plain):
    codes = {"item": ["K001", "K002", "K003"], "name": [*"abc"], "aisle_id": ["5", "12", "007"]}
    model = plain.with_catalog(codes)
    for rule, right in ((5.0, "K001"), ("5.0", "K001"), ("007", "K003"), ({"gt": 9}, "K002")):
        assert model.recommend(where={"aisle_id": rule}).items == [right]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": {"colour": "red"}}, "Choose from: item, name, Brand, tags, price"),
        ({"max_per": {"colour": 1}}, "Choose from: item, name, Brand"),
        ({"where": {"price": {"less": 3}}}, "Choose from: not, lt, le, gt, ge"),
        ({"where": {"price": {}}}, "Choose from: not"),
        ({"where": {"brand": {"lt": 3}}}, "Choose from: = and !="),
        ({"where": {"in_stock": "maybe"}}, "Choose from: yes"),
        ({"where": {"price": "cheap"}}, "price takes numbers"),
        ({"where": {"price": {"lt": float("nan")}}}, "price takes numbers"),
        ({"where": {"price": {"lt": [1, 2]}}}, "takes text, a number"),
        ({"where": {"added": {"lt": 2027}}}, "added takes dates"),
        ({"where": {"brand": None}}, "takes text, a number"),
        ({"where": "price < 3"}, "takes a mapping"),
        ({"max_per": {"brand": 0}}, "whole number"),
        ({"max_per": "brand"}, "takes a mapping"),
        *(({"variety": wrong}, "from 0 to 1") for wrong in (-0.1, 2, float("nan"), True, "0.5")),
    ],
)
def test_a_mistake_is_refused_before_any_list(model, options, message):
    with pytest.raises(ms.InputError, match=message):
        model.recommend_batches(**options)


@pytest.mark.parametrize(
    "flag",
    [
        *(
            f"--where={text}"
            for text in ("price", "price==3", "price=<3", "=3", "price<1,5", "tags=")
        ),
        *(f"--max-per={text}" for text in ("brand", "brand=0", "brand=1.5")),
        "--variety=nan",
    ],
)
def test_a_wrong_text_exits_with_2(cli, path, flag):
    assert cli("similar", path, "K003", flag).code == 2


def test_a_value_that_no_item_has_is_reported(model, cli, path, caplog):
    hits = model.recommend(where={"brand": ["acmee", "Zeta"], "price": {"not": 3}})
    assert hits.warnings == [
        "No item has Brand=acmee. Close spellings: Acme.",
        "No item has price=3.",
    ]
    assert caplog.messages == hits.warnings
    assert len(hits) == 20
    assert cli("recommend", path, "--all", "--where", "tags!=Eco").err.count("spellings: eco") == 1


def test_stored_rules_hold_for_every_list_and_follow_the_catalogue(model, products, tmp_path):
    model.with_rules({"in_stock": True, "brand": {"not": "Smith, Jones"}}).save(tmp_path / "m")
    ruled = ms.load(tmp_path / "m")
    assert parse_rules(ruled.stored_rules) == ruled.catalog.rules
    offered = products.filter(stock & brand.ne_missing("Smith, Jones"))
    right = set(offered["item"])
    assert set(ruled.recommend(k=10**6, only=products["item"]).items) == right
    assert set(ruled.recommend(k=10**6, exclude=["new1", "K003"]).items) == right - {"new1", "K003"}
    assert set(ruled.recommend(k=10**6, where={"price": 5}).items) == set(
        offered.filter(price == 5)["item"]
    )
    (warning,) = ruled.recommend(where={"in_stock": False}).warnings
    assert "No item on offer passes in_stock=true and" in warning
    assert set(pl.concat(ruled.similar_batches(k=3))["item"]) <= right
    restocked = ruled.with_catalog(products.with_columns(~stock))
    assert not set(restocked.recommend(k=10**6).items) & right
    assert len(ruled.with_rules({}).recommend(k=10**6)) == len(products)
    with pytest.raises(ms.InputError, match=r"every list would be empty.*Close spellings: Acme"):
        model.with_rules({"brand": "ACME"})


def test_the_cache_of_masks_is_bounded(model, monkeypatch):
    monkeypatch.setattr(catalog_module, "CACHED_BYTES", 50_000)
    catalog = model.with_rules({}).catalog
    first = catalog.on_offer(rules := parse_rules(["price<6"]))
    assert catalog.on_offer(rules) is first
    for n in range(100):
        catalog.on_offer(parse_rules([f"price>{n}"]))
    assert catalog.on_offer(rules) is not first


@pytest.mark.parametrize("max_per", [{"Brand": 2}, {"tags": 3, "price": 1}, {"Brand": 60}])
@pytest.mark.parametrize("k", [5, 300])
def test_caps_take_what_a_walk_down_the_whole_ranking_takes(model, products, max_per, k):
    rows, users = products.rows_by_key("item", named=True, unique=True), model.users.tolist()[:40]
    whole = model.recommend_many(k=10**6, users=users)
    lists = model.recommend_many(k=k, users=users, max_per=max_per)
    for user in users:
        right = capped(whole.filter(user=user)["item"], rows, max_per, k)
        assert lists.filter(user=user)["item"].to_list() == right


def test_a_cap_reaches_the_last_item_of_all(plain):
    *others, last = plain.recommend(["K003"], k=10**6).items
    brands = {"item": [*others, last], "name": "x", "brand": ["Acme"] * len(others) + ["Zeta"]}
    model = plain.with_catalog(pl.DataFrame(brands))
    assert model.recommend(["K003"], max_per={"brand": 2}).items == [*others[:2], last]


@pytest.fixture(scope="module")
def families():
    """Whoever buys a thing buys it in five colours. Thing 0 goes best with 1, then with 2, ..."""
    colours, rng = ["red", "green", "pink", "ivory", "blue"], np.random.default_rng(0)
    rows = [
        (user, f"thing{thing} model{thing} {colour}")
        for user in range(400)
        for thing in np.flatnonzero(rng.random(20) < 0.5 * 0.9 ** np.arange(20))
        for colour in colours
    ]
    return pl.DataFrame(rows, ["user", "item"], orient="row")


@pytest.mark.parametrize("kind", [ms.Popular, ms.Cooccurrence, ms.EASE])
@pytest.mark.parametrize("named", [False, True])
def test_variety_ends_one_thing_in_five_colours(families, kind, named):
    model = kind().fit(families)
    if named:
        model = model.with_catalog(families.select("item", name="item").unique())

    def listed(variety):
        hits = model.recommend(user=1, k=10, variety=variety)
        rows = model.catalog.rows(hits.items)[None]
        return hits, len({item.split()[0] for item in hits.items}), model.mean_likeness(rows)[0]

    (usual, few, alike), (varied, many, less_alike) = listed(0), listed(0.7)
    assert usual == model.recommend(user=1, k=10)
    assert (few, many) == (2, 10)
    assert less_alike < alike
    assert (varied.items[0], varied.scores[0]) == (usual.items[0], usual.scores[0])
    assert varied.scores == sorted(varied.scores, reverse=True)


def test_likeness_reads_words_in_any_case_and_script(plain):
    names = ["Red alarm clock", "ALARM CLOCK, RED", "赤い目覚時計", "青い目覚時計", "mug", "a mug"]
    model = plain.with_catalog({"item": (ids := plain.items.tolist()[:6]), "name": names})
    pairs = model.catalog.rows(ids)[np.array([[0, 1], [2, 3], [0, 2], [1, 4]])]
    assert model.mean_likeness(pairs) == pytest.approx([1, 1, 0, 0], abs=0.01)
    assert np.isnan(model.mean_likeness(np.array([[0, -1]]))).all()


def test_new_items_are_marked_only_where_there_are_any(model, plain, cli, path):
    hits = model.recommend(["K003"], only=["K004", "new1"])
    assert (hits.items, hits.new) == (["K004", "new1"], [False, True])
    assert hits.table().columns[-2:] == model.recommend_many(k=1).columns[-2:] == ["name", "new"]
    assert plain.recommend(k=2).new == [False, False]
    assert "new" not in plain.recommend().table().columns + plain.recommend_many(k=1).columns
    of_new, of_old = (model.explain(item, ["K003"]) for item in ("new1", "K004"))
    assert (of_new.new, of_new.score, of_new.reasons) == (True, None, [])
    assert (of_old.new, len(of_old.reasons)) == (False, 1)
    assert "is new" in cli("explain", path, "new1", "--items", "K003").err
