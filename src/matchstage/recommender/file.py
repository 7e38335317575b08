"""A recommender's parts from the tree that an archive holds."""

from typing import Any

from matchstage.data.choices import Choices
from matchstage.data.histories import Histories
from matchstage.data.vocabulary import Texts, Vocabulary
from matchstage.encoders.bag import BagEncoder
from matchstage.encoders.base import BlankEncoder
from matchstage.encoders.sequence import SequenceEncoder
from matchstage.encoders.triggers import TriggerEncoder
from matchstage.index.registry import INDEXES
from matchstage.index.table import TableIndex
from matchstage.recommender.blend import Blend, Combiner
from matchstage.recommender.channel import Channel
from matchstage.recommender.ranker import Ranker
from matchstage.recommender.record import Record
from matchstage.storage import parts
from matchstage.storage.archive import Tree

ENCODERS = {
    encoder.kind: encoder for encoder in (BlankEncoder, BagEncoder, SequenceEncoder, TriggerEncoder)
}


def from_tree(tree: Tree) -> dict[str, Any]:
    """The fields of a Recommender."""
    record, ranker = tree["record"], tree["ranker"]
    channels, blend = [channel_of(one) for one in ranker["channels"]], ranker.get("blend")
    if blend:
        blend = Blend(**blend | {seen: Combiner(**blend[seen]) for seen in ("keep", "drop")})
    return {
        "items": Vocabulary(**tree["items"]),
        "ranker": Ranker(channels, channel_of(ranker["fallback"]), blend),
        "record": Record(**record | {"choices": Choices(**record["choices"])}),
        "users": tree["users"] and Vocabulary(**tree["users"]),
        "histories": tree["histories"] and Histories(**tree["histories"]),
        "names": tree["names"] and Texts(**tree["names"]),
    }


def channel_of(tree: Tree) -> Channel:
    encoder = parts.from_tree(ENCODERS, tree["encoder"])
    index = parts.from_tree(INDEXES | {TableIndex.kind: TableIndex}, tree["index"])
    return Channel(tree["name"], encoder, index, tree["weights"], tree["taught"])
