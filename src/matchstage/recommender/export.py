"""A model as plain files for another system. Users and their histories are never among them."""

import json
import logging
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from matchstage.data.vocabulary import Vocabulary
from matchstage.errors import InputError
from matchstage.index.exact import ExactIndex
from matchstage.recommender.ranker import Channel, Ranker
from matchstage.recommender.record import Record
from matchstage.storage.atomic import replacing

MANIFEST = "export.json"

notes = logging.getLogger(__name__)


def write(folder: Path, items: Vocabulary, ranker: Ranker, record: Record) -> list[str]:
    """Returns the names of the files."""
    ids = items.tolist()
    if broken := [row for row, id_ in enumerate(ids) if len(id_.splitlines()) > 1]:
        notes.warning(f"{len(broken):,} ids hold a line break, and are written as JSON strings.")
        for row in broken:
            ids[row] = json.dumps(ids[row])
    assert isinstance(ranker.fallback.index, ExactIndex)
    popular = np.argsort(-ranker.fallback.index.bias, kind="stable").tolist()
    about, files = _channel(ranker.channel)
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


def _channel(channel: Channel) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the manifest says of it, and its files."""
    assert isinstance(channel.index, ExactIndex)
    state = {entry.name: getattr(channel.encoder, entry.name) for entry in fields(channel.encoder)}  # type: ignore[arg-type]
    files = {
        "encoder.onnx": state.pop("network", None),
        "item_inputs.npy": state.pop("table", None),
        "item_vectors.npy": channel.index.vectors,
        "item_bias.npy": channel.index.bias,
        "item_taught.npy": channel.taught,
    }
    about = {"encoder": channel.encoder.kind, "query": channel.form, **state}
    return about, {name: content for name, content in files.items() if content is not None}


def _earlier(folder: Path, names: list[str]) -> set[str]:
    """The files of an earlier export, which may be replaced. No other file may."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder to export to.")
    present = {path.name for path in folder.glob("*")}
    try:
        ours = {*json.loads((folder / MANIFEST).read_bytes())["files"], MANIFEST}
    except (FileNotFoundError, ValueError, LookupError, TypeError):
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


def _put(path: Path, content: bytes | np.ndarray) -> None:
    with replacing(path, private=False) as file:
        if isinstance(content, bytes):
            file.write(content)
        else:
            np.save(file, content, allow_pickle=False)
