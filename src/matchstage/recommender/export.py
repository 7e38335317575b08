"""Writes a model as plain files for another system. Users and histories are never written."""

import json
import logging
from collections.abc import Iterator
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from matchstage.data.kinds import Kinds
from matchstage.errors import InputError
from matchstage.recommender.catalog import Catalog
from matchstage.recommender.channel import Channel
from matchstage.recommender.record import Record
from matchstage.recommender.retriever import Retriever
from matchstage.storage.atomic import replacing
from matchstage.storage.parts import to_tree

MANIFEST = "export.json"
FILES_OF_ENCODER = {"network": "encoder.onnx", "table": "item_inputs.npy"}

notes = logging.getLogger(__name__)


def write(folder: Path, catalog: Catalog, retriever: Retriever, record: Record) -> list[str]:
    """Writes the files, and returns their names."""
    ids = catalog.ids.tolist()
    about, files = _channels(retriever, ids)
    if broken := [row for row, id_ in enumerate(ids) if len(id_.splitlines()) > 1]:
        notes.warning(f"{len(broken):,} ids hold a line break, and are written as JSON strings.")
        for row in broken:
            ids[row] = json.dumps(ids[row])
    # Only `content` has rows for the new items, and items.txt must run beside the plain arrays.
    rows = len(files.get("item_vectors.npy", catalog.ids.logged))
    popular = np.argsort(-retriever.popularity[:rows], kind="stable").tolist()
    files |= {"items.txt": _lines(ids[:rows]), "popular.txt": _lines([ids[at] for at in popular])}
    for channel in retriever.channels:
        if len(channel.index) > rows:
            files[name := f"{channel.name}_items.txt"] = _lines(ids[: len(channel.index)])
            about["channels"][channel.name]["files"].append(name)
    if catalog.rules and (allowed := catalog.on_offer(()).allowed) is not None:
        files["on_offer.txt"] = _lines([*compress(ids, allowed.mask(0, len(ids)))])
        notes.info("The other files ignore the stored rules. List only the items of on_offer.txt.")
    earlier = _earlier(folder, [*files])
    manifest = {"model": record.model, "seen": record.seen, **about, "files": sorted(files)}
    if (kinds := retriever.kinds) != Kinds():
        manifest["kinds"] = to_tree(kinds)
    folder.mkdir(parents=True, exist_ok=True)
    # Until every file is in place the manifest says so, and claims the earlier files too.
    _put(folder / MANIFEST, _json({"unfinished": True, "files": sorted({*files, *earlier})}))
    for name, content in files.items():
        _put(folder / name, content)
    for name in earlier - set(files):
        (folder / name).unlink()
    _put(folder / MANIFEST, _json(manifest))
    return [*sorted(files), MANIFEST]


def _channels(retriever: Retriever, ids: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns what the manifest says of the channels, and their files.

    A blend's last network and last table keep the plain names, so that item_vectors.npy is there
    when it can be. The other files start with their channel's name.
    """
    if len(retriever.channels) == 1:
        return _channel(retriever.channels[0], ids)
    about, files = {}, dict[str, Any]()
    for channel in reversed(retriever.channels):
        described, own = _channel(channel, ids)
        prefix = "" if channel.reads_history and not own.keys() & files else f"{channel.name}_"
        files |= {prefix + name: content for name, content in own.items()}
        about[channel.name] = described | {"files": sorted(prefix + name for name in own)}
    return {"channels": about}, files


def _channel(channel: Channel, ids: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    encoder, files = to_tree(channel.encoder), channel.index.export(ids[: len(channel.index)])
    files |= {name: encoder.pop(key) for key, name in FILES_OF_ENCODER.items() if key in encoder}
    if channel.index.has_vectors and channel.trained_items is not None:
        files["item_taught.npy"] = channel.trained_items
    return {"encoder": encoder.pop("kind"), "query": channel.form, **encoder}, files


def _earlier(folder: Path, names: list[str]) -> set[str]:
    """Returns the files of an earlier export. No other file may be replaced."""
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
