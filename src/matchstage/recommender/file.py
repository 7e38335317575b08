"""A recommender's parts to and from the tree that an archive holds."""

from dataclasses import asdict, fields, is_dataclass
from typing import Any

from matchstage.data.choices import Choices
from matchstage.data.histories import Histories
from matchstage.data.vocabulary import Texts, Vocabulary
from matchstage.encoders.bag import BagEncoder
from matchstage.encoders.base import BlankEncoder
from matchstage.encoders.sequence import SequenceEncoder
from matchstage.index.registry import INDEXES
from matchstage.recommender.ranker import Channel, Ranker
from matchstage.recommender.record import Record
from matchstage.storage.archive import Tree

ENCODERS = {encoder.kind: encoder for encoder in (BlankEncoder, BagEncoder, SequenceEncoder)}


def to_tree(part: Any) -> Any:
    """Any part as its fields, with the `kind` of an encoder or an index."""
    if isinstance(part, Record):
        return asdict(part)
    if isinstance(part, Ranker):
        return {"channels": [to_tree(part.channel)], "fallback": to_tree(part.fallback)}
    if not is_dataclass(part):
        return part
    kind = {"kind": part.kind} if hasattr(part, "kind") else {}
    return kind | {entry.name: to_tree(getattr(part, entry.name)) for entry in fields(part)}


def from_tree(tree: Tree) -> dict[str, Any]:
    """The fields of a Recommender."""
    record, ranker = tree["record"], tree["ranker"]
    (channel,) = ranker["channels"]
    return {
        "items": Vocabulary(**tree["items"]),
        "ranker": Ranker(_channel(channel), _channel(ranker["fallback"])),
        "record": Record(**record | {"choices": Choices(**record["choices"])}),
        "users": tree["users"] and Vocabulary(**tree["users"]),
        "histories": tree["histories"] and Histories(**tree["histories"]),
        "names": tree["names"] and Texts(**tree["names"]),
    }


def _channel(tree: Tree) -> Channel:
    def build(kinds: dict[str, Any], state: Tree) -> Any:
        if (kind := state.pop("kind")) not in kinds:
            raise ValueError(f"this release has no {kind!r}, which a newer one may")
        return kinds[kind](**state)

    encoder, index = build(ENCODERS, tree["encoder"]), build(INDEXES, tree["index"])
    return Channel(tree["name"], encoder, index, tree["weights"], tree["taught"])
