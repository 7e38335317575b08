"""A model as plain files for another system. Users and their histories are never among them."""

import io
import json
import logging
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from matchstage.arrays import runs
from matchstage.data.vocabulary import Vocabulary
from matchstage.encoders.base import BlankEncoder
from matchstage.errors import InputError
from matchstage.index.exact import ExactIndex
from matchstage.index.kernels.ordering import ordered_bits
from matchstage.index.table import TableIndex
from matchstage.recommender.channel import Channel
from matchstage.recommender.record import Record
from matchstage.recommender.retriever import Retriever
from matchstage.storage.atomic import replacing

MANIFEST = "export.json"
ENTRIES_AT_ONCE = 2**20

notes = logging.getLogger(__name__)


def write(folder: Path, items: Vocabulary, retriever: Retriever, record: Record) -> list[str]:
    """Returns the names of the files."""
    ids, (about, files) = items.tolist(), _channels(retriever, items)
    if broken := [row for row, id_ in enumerate(ids) if len(id_.splitlines()) > 1]:
        notes.warning(f"{len(broken):,} ids hold a line break, and are written as JSON strings.")
        for row in broken:
            ids[row] = json.dumps(ids[row])
    popular = np.argsort(-retriever.popularity, kind="stable").tolist()
    files |= {"items.txt": _lines(ids), "popular.txt": _lines([ids[row] for row in popular])}
    earlier = _earlier(folder, [*files])
    manifest = {"model": record.model, "seen": record.seen, **about, "files": sorted(files)}
    folder.mkdir(parents=True, exist_ok=True)
    # Until every file is in place the manifest says so, and claims the earlier files too.
    _put(folder / MANIFEST, _json({"unfinished": True, "files": sorted({*files, *earlier})}))
    for name, content in files.items():
        _put(folder / name, content)
    for name in earlier - set(files):
        (folder / name).unlink()
    _put(folder / MANIFEST, _json(manifest))
    return [*sorted(files), MANIFEST]


def _channels(retriever: Retriever, items: Vocabulary) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the manifest says of them, and their files. Of several, each has its name in front.

    A blend's one network keeps the plain names, so that item_vectors.npy is there when it can be.
    """
    if len(retriever.channels) == 1:
        return _channel(retriever.channels[0], items)
    about, files = {}, dict[str, Any]()
    for channel in reversed(retriever.channels):
        said, own = _channel(channel, items)
        lead = (
            f"{channel.name}_"
            if isinstance(channel.encoder, BlankEncoder) or own.keys() & files
            else ""
        )
        files |= {lead + name: content for name, content in own.items()}
        about[channel.name] = said | {"files": sorted(lead + name for name in own)}
    return {"channels": about}, files


def _channel(channel: Channel, items: Vocabulary) -> tuple[dict[str, Any], dict[str, Any]]:
    state = {entry.name: getattr(channel.encoder, entry.name) for entry in fields(channel.encoder)}  # type: ignore[arg-type]
    files: dict[str, Any]
    if isinstance(channel.index, TableIndex):
        files = {"triggers.csv": _triggers(channel.index, items)}
    else:
        assert isinstance(channel.index, ExactIndex)
        files = {
            "encoder.onnx": state.pop("network", None),
            "item_inputs.npy": state.pop("table", None),
            "item_vectors.npy": channel.index.vectors,
            "item_bias.npy": channel.index.bias,
            "item_taught.npy": channel.trained_items,
        }
    about = {"encoder": channel.encoder.kind, "query": channel.form, **state}
    return about, {name: content for name, content in files.items() if content is not None}


def _triggers(table: TableIndex, items: Vocabulary) -> Iterator[bytes]:
    """trigger, item, score as CSV, with each trigger's best first."""
    import polars as pl

    ids = pl.Series(items.tolist())
    for at, run in enumerate(runs(np.diff(table.offsets), ENTRIES_AT_ONCE)):
        ends = table.offsets[run[0] : run[-1] + 2]
        part = slice(ends[0], ends[-1])
        targets = np.arange(*ends[[0, -1]]) % len(ids) if table.is_dense else table.targets[part]
        triggers, scores = run.repeat(np.diff(ends)), np.asarray(table.values[part], np.float32)
        # One key sorts four times as fast as two.
        order = np.argsort((triggers << 32) - ordered_bits(scores.view(np.int32)), kind="stable")
        entries = pl.DataFrame(
            {"trigger": triggers, "item": targets[order], "score": scores[order]}
        )
        entries = entries.filter(pl.col("score") != 0)
        named = {name: ids.gather(entries[name]) for name in ("trigger", "item")}
        entries.with_columns(**named).write_csv(piece := io.BytesIO(), include_header=at == 0)
        yield piece.getvalue()


def _earlier(folder: Path, names: list[str]) -> set[str]:
    """The files of an earlier export, which may be replaced. No other file may."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder to export to.")
    present = {path.name for path in folder.glob("*")}
    try:
        ours = {*json.loads((folder / MANIFEST).read_bytes())["files"], MANIFEST}
    except FileNotFoundError, ValueError, LookupError, TypeError:
        ours = set()
    if others := sorted(present.intersection([*names, MANIFEST]) - ours):
        raise InputError(
            f"{folder / others[0]} is not from an export, and would be overwritten. "
            "Choose another folder."
        )
    return present & ours - {MANIFEST}


def _lines(texts: list[str]) -> bytes:
    return "".join(f"{text}\n" for text in texts).encode()


def _json(content: dict[str, Any]) -> bytes:
    return _lines([json.dumps(content, indent=1)])


def _put(path: Path, content: bytes | Iterator[bytes] | np.ndarray) -> None:
    with replacing(path, private=False) as file:
        if isinstance(content, np.ndarray):
            np.save(file, content, allow_pickle=False)
        else:
            file.writelines([content] if isinstance(content, bytes) else content)
