"""Every encoder, by the name that it has in a model file."""

from matchstage.encoders.bag import BagEncoder
from matchstage.encoders.base import BlankEncoder
from matchstage.encoders.content import ContentEncoder
from matchstage.encoders.sequence import SequenceEncoder
from matchstage.encoders.triggers import TriggerEncoder

ENCODERS = {
    one.kind: one
    for one in (BlankEncoder, BagEncoder, ContentEncoder, SequenceEncoder, TriggerEncoder)
}
