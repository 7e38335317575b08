"""The commands that give a model an index, or hand it to another system."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import matchstage as ms
from matchstage.index.calibration import effort
from tests.logs import log_of

RELEASED = Path(__file__).parent / "released"


def test_index_replaces_a_model_in_place_and_stores_the_recall(cli, write):
    path = write((RELEASED / "gru4rec-matrix.format1").read_bytes(), "m")
    before = ms.load(path).recommend_many(k=5)
    outcome = cli("index", path, "-o", path, "--index", "Clustered", "--recall", 0.99)
    model = ms.load(path)
    index = model.retriever.channels[0].index
    assert (outcome.code, index.kind) == (0, "clustered")
    assert index.recall >= 0.99
    assert f"recall {index.recall:.3f}" in outcome.err
    assert (model.recommend_many(k=5)["item"] == before["item"]).mean() > 0.95
    assert cli("index", path, "-o", path).code == 0
    assert ms.load(path).retriever.channels[0].index.kind == "exact"


def test_a_recall_out_of_reach_exits_2_and_writes_nothing(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(effort, "recalls", lambda found, _: np.full(len(found), 0.5))
    outcome = cli("index", RELEASED / "recvae.format1", "-o", tmp_path / "m", "--index", "ann")
    assert outcome.code == 2
    assert "reached only recall 0.500" in outcome.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("model", "kind", "message"),
    [
        ("recvae", "flatten", "Choose auto, exact, ann, clustered"),
        ("gru4rec-matrix", "ann", "does not take matrix"),
        ("popular", "clustered", "no item vectors"),
    ],
)
def test_an_index_that_does_not_suit_is_refused(cli, shop, tmp_path, model, kind, message):
    shop.orders.write_csv(tmp_path / "log.csv")
    for start in (
        ("index", RELEASED / f"{model}.format1"),
        ("fit", tmp_path / "log.csv", "--model", model),
    ):
        outcome = cli(*start, "-o", tmp_path / "m", "--index", kind)
        assert (outcome.code, "Cycle" in outcome.err) == (2, False)
        assert message in outcome.err


def test_a_model_without_histories_can_be_indexed(caplog):
    model = ms.load(RELEASED / "recvae.format1").without_histories().with_index("clustered")
    assert model.retriever.channels[0].index.recall >= 0.95
    assert "keeps no histories" in caplog.text


@pytest.mark.parametrize("name", ["recvae", "gru4rec", "gru4rec-matrix"])
def test_the_documented_recipe_on_an_export_gives_the_models_list(cli, tmp_path, name):
    model = ms.load(RELEASED / f"{name}.format1")
    assert cli("export", RELEASED / f"{name}.format1", tmp_path).code == 0
    about, ids = (
        json.loads((tmp_path / "export.json").read_text()),
        (tmp_path / "items.txt").read_text().splitlines(),
    )
    inputs, vectors, bias = (
        np.load(tmp_path / f"item_{part}.npy") for part in ("inputs", "vectors", "bias")
    )
    history = (tmp_path / "popular.txt").read_text().splitlines()[:3]
    assert history == model.recommend(k=3).items

    rows = inputs[[ids.index(item) for item in history]]
    given = rows.sum(0) / np.float32(3**0.5) if about["encoder"] == "bag" else rows
    network = onnxruntime.InferenceSession(tmp_path / "encoder.onnx")
    (query,), n = network.run(None, {"input": given[None]})[0], vectors.shape[1]
    scores = vectors @ query[:n] + bias
    if about["query"] == "matrix":
        i, j = np.tril_indices(n)
        scores += (vectors[:, i] * vectors[:, j]) @ (query[n:] * np.where(i == j, 1, 2))
    assert [ids[row] for row in np.argsort(-scores)[:5]] == model.recommend(
        history, 5, seen="keep"
    ).items


def test_an_export_holds_no_user_and_replaces_only_an_export(tmp_path):
    model = ms.Popular().fit(log_of({"secret-user": ["a", "two\nlines"]}))
    ms.load(RELEASED / "recvae.format1").export(tmp_path)
    (tmp_path / "mine.txt").write_text("mine")
    names = model.export(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {*names, "mine.txt"}
    assert "encoder.onnx" not in names
    assert not any(b"secret-user" in path.read_bytes() for path in tmp_path.iterdir())
    assert sorted((tmp_path / "items.txt").read_text().splitlines()) == ['"two\\nlines"', "a"]
    (tmp_path / "export.json").unlink()
    with pytest.raises(ms.InputError, match="not from an export"):
        model.export(tmp_path)
