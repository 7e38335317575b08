"""A recommender's parts to and from the tree that an archive holds."""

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
from matchstage.storage import parts
from matchstage.storage.archive import Tree

ENCODERS = {encoder.kind: encoder for encoder in (BlankEncoder, BagEncoder, SequenceEncoder)}


def to_tree(recommender: Any) -> Tree:
    tree: Tree = parts.to_tree(recommender)
    tree["ranker"] = {"channels": [tree["ranker"].pop("channel")], **tree["ranker"]}
    return tree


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
    encoder = parts.from_tree(ENCODERS, tree["encoder"])
    index = parts.from_tree(INDEXES, tree["index"])
    return Channel(tree["name"], encoder, index, tree["weights"], tree["taught"])
