"""Tests of the model file's format, and that files of earlier releases still open."""

import json
import pickle
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import matchstage as ms
from matchstage.models.registry import MODELS
from matchstage.storage import archive, large
from tests.catalogs import attributes_for

RELEASED = Path(__file__).parent / "released"


@pytest.fixture
def path(tmp_path):
    arrays = {"a" * n: np.arange(n * 3, dtype=np.float32).reshape(n, 3).T for n in range(1, 70)}
    archive.write(tmp_path / "m", {"arrays": arrays, "graph": b"onnx", "none": np.empty((4, 0))})
    return tmp_path / "m"


@pytest.mark.parametrize("shared", [False, True])
def test_arrays_come_back_aligned_and_read_only(path, shared):
    tree = archive.read(path, shared=shared)
    assert (tree["graph"], tree["none"].shape) == (b"onnx", (4, 0))
    for name, array in tree["arrays"].items():
        np.testing.assert_array_equal(array, np.arange(len(name) * 3).reshape(-1, 3).T)
        assert array.ctypes.data % 64 == 0
        assert not array.flags.owndata
        assert not array.flags.writeable


def test_it_is_a_private_ordinary_zip(path):
    assert path.stat().st_mode & 0o777 == 0o600
    with zipfile.ZipFile(path) as opened:
        assert opened.testzip() is None
    with np.load(path, allow_pickle=False) as opened:
        assert opened["arrays/a"].tolist() == [[0], [1], [2]]


def test_a_large_file_is_verified_on_request(path, monkeypatch):
    monkeypatch.setattr(archive, "VERIFIED_BYTES", 100)
    path.write_bytes(path.read_bytes().replace(np.float32(200).tobytes(), bytes(4)))
    assert archive.read(path)["graph"] == b"onnx"
    with pytest.raises(ms.InputError, match="checksum"):
        archive.read(path, verify=True)


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    archive.write(tmp_path / "m", {"format": archive.FORMAT + 1})
    with pytest.raises(ms.InputError, match="Upgrade"):
        ms.load(tmp_path / "m")


@pytest.mark.parametrize("overwrite", [Path.replace, shutil.copyfile])
def test_an_open_model_keeps_its_lists_when_its_file_changes(log, split, tmp_path, overwrite):
    ms.Popular().fit(log).save(tmp_path / "m")
    opened = ms.load(tmp_path / "m")
    before = opened.recommend()
    ms.Popular().fit(split.train).save(tmp_path / "other")
    overwrite(tmp_path / "other", tmp_path / "m")
    assert opened.recommend() == before != ms.load(tmp_path / "m").recommend()


def test_a_large_file_is_mapped_and_notices_being_overwritten(path, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "VERIFIED_BYTES", 100)
    renamed_over = archive.read(path)
    archive.write(path, renamed_over)
    large.check_unchanged(renamed_over["arrays"]["a"])
    overwritten = archive.read(path)
    path.write_bytes(b"")
    with pytest.raises(ms.InputError, match="overwritten while it was open"):
        archive.write(tmp_path / "copy", overwritten)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="It reads Linux's list of maps.")
@pytest.mark.parametrize("limit", [100, 2**30], ids=["large", "small"])
def test_a_model_replaces_itself_where_a_mapped_file_cannot_be_renamed_over(
    cli, write, tmp_path, monkeypatch, limit
):
    def replace_as_windows_does(draft, target):
        if str(target) in Path("/proc/self/maps").read_text().split():
            raise PermissionError(13, "Access is denied")
        return draft.rename(target)

    ms.Popular().fit(write("user,item\nu,a\n")).save(model := tmp_path / "m")
    monkeypatch.setattr(Path, "replace", replace_as_windows_does)
    monkeypatch.setattr(archive, "VERIFIED_BYTES", limit)
    monkeypatch.setattr(archive, "RENAME_NEEDS_UNMAPPED", True)
    assert cli("update", model, write("user,item\nv,a\n"), "-o", model).code == 0
    assert ms.load(model).knows("v")


@pytest.mark.parametrize("name", MODELS)
def test_released_files_give_the_lists_that_they_gave(name):
    """These files are never made again. A new model or format adds its own beside them."""
    (file,) = RELEASED.glob(f"{name}.format?")
    model = ms.load(file)
    expected = json.loads((RELEASED / f"{name}.json").read_text())
    hits = model.recommend(user=expected["user"], k=5)
    assert (hits.items, hits.names) == (expected["items"], expected["names"])
    assert hits.scores == pytest.approx(expected["scores"], abs=1e-4)


def test_a_released_file_with_kinds_gives_the_list_that_it_gave():
    expected = json.loads((RELEASED / "auto-kinds.json").read_text())
    hits = ms.load(RELEASED / "auto-kinds.format2").recommend(user=expected["user"], k=5)
    assert hits.items == expected["items"]
    assert hits.scores == pytest.approx(expected["scores"], abs=1e-4)


@pytest.mark.parametrize("file", sorted(RELEASED.glob("*.format?")), ids=lambda file: file.stem)
def test_a_released_file_is_saved_again_under_the_same_keys(file, tmp_path):
    def members(path):
        with zipfile.ZipFile(path) as opened:
            return {info.filename: info.CRC for info in opened.infolist()[:-1]}

    (ms.index.load if ".index" in file.name else ms.load)(file).save(tmp_path / "m")
    assert members(tmp_path / "m") == members(file)


@pytest.mark.slow
def test_opening_and_saving_again_makes_no_second_copy_of_a_shared_table(log, tmp_path):
    ms.GRU4Rec(cycles=1, dimension=8).fit(log).save(first := tmp_path / "first")
    ms.load(first).with_index().save(second := tmp_path / "second")
    assert first.read_bytes() == second.read_bytes()


def test_a_mapped_model_or_index_refuses_to_answer_once_overwritten(log, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "VERIFIED_BYTES", 100)
    ms.Popular().fit(log).save(tmp_path / "m")
    ms.index.build(np.eye(4), "exact").save(tmp_path / "i")
    model, index = ms.load(tmp_path / "m"), ms.index.load(tmp_path / "i")
    for name in "mi":
        (tmp_path / name).write_bytes(b"")
    calls = model.recommend, model.recommend_many, lambda: list(model.similar_batches())
    for call in (*calls, lambda: model.recommend(user=1), lambda: index.search(np.eye(4))):
        with pytest.raises(ms.InputError, match="overwritten while it was open"):
            call()


class TestALargeCatalogueIsReadOnFirstUse:
    WHERE = ({"price": {"lt": 20}}, {"brand": "Acme"})

    @pytest.fixture(scope="class")
    @staticmethod
    def model():
        model = ms.load(RELEASED / "content.format2")
        return model.with_catalog(attributes_for(model.items.tolist(), new=5))

    @pytest.fixture
    def path(self, model, tmp_path, monkeypatch):
        monkeypatch.setattr(archive, "DEFERRED_BYTES", 100)
        model.save(tmp_path / "m")
        return tmp_path / "m"

    @pytest.fixture
    def lists(self, model):
        return lambda one, where: one.recommend(model.items.tolist()[:2], where=where)

    def test_it_changes_no_list_and_no_copy(self, model, path, lists, tmp_path):
        for opened in (ms.load(path), pickle.loads(pickle.dumps(ms.load(path)))):
            assert [lists(opened, w) for w in self.WHERE] == [lists(model, w) for w in self.WHERE]
        earlier, opened = path.read_bytes(), ms.load(path)
        ms.load(RELEASED / "popular.format1").save(path)
        opened.save(path)
        assert path.read_bytes() == earlier

    def test_loading_reads_none_of_it(self, model, path, monkeypatch):
        read, member = [], archive._member
        monkeypatch.setattr(
            archive,
            "_member",
            lambda f, i, *a, **k: read.append(i.filename) or member(f, i, *a, **k),
        )
        opened = ms.load(path)
        assert read
        assert not [n for n in read if re.search("^(items|names|columns)|fallback|index|table", n)]
        opened.recommend()
        assert not [name for name in read if name.startswith("columns")]

    def test_damage_is_found_before_it_reaches_a_list(self, model, path, lists):
        prices = model.catalog.column("price").values.tobytes()
        path.write_bytes(path.read_bytes().replace(prices, bytes(len(prices))))
        opened = ms.load(path)
        assert lists(opened, self.WHERE[1]) == lists(model, self.WHERE[1])
        for call in (lambda: lists(opened, self.WHERE[0]), lambda: ms.load(path, verify=True)):
            with pytest.raises(ms.InputError, match=r"damaged.*checksum"):
                call()

    def test_what_was_read_outlasts_a_cp_and_the_rest_is_refused(self, model, path, lists):
        opened, verified = ms.load(path), ms.load(path, verify=True)
        before = lists(opened, self.WHERE[0])
        shutil.copyfile(RELEASED / "popular.format1", path)
        assert lists(opened, self.WHERE[0]) == before
        assert lists(verified, self.WHERE[1]) == lists(model, self.WHERE[1])
        with pytest.raises(ms.InputError, match="overwritten while it was open"):
            lists(opened, self.WHERE[1])
