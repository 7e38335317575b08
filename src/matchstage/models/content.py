"""The content model, which ranks items by their attributes, and so can rank new ones."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from matchstage import machine
from matchstage.arrays import Ints
from matchstage.data.terms import terms_of
from matchstage.encoders.content import ContentEncoder, embedding_columns
from matchstage.errors import InputError
from matchstage.index.exact import ExactIndex
from matchstage.models.base import Fitted, Job, Model
from matchstage.models.space import Between, Space
from matchstage.models.tables.base import HALF_LIVES_A_LOG, Step
from matchstage.models.term_vectors import Schedule, learn_embedder
from matchstage.recommender.channel import Channel
from matchstage.recommender.new_items import embedded, with_vectors

MOST_DIMENSIONS, LEAST_DIMENSIONS, USUAL_NUMBERS = 256, 64, 2**26
"""The default dimension falls with the catalogue's size, to keep its vectors near 256 MB."""


class Content(Model):
    """Ranks items by their attributes in the catalogue, so an item needs no events.

    It learns a vector for each word, category and range of numbers, such that a user's items
    predict one another. It needs no pretrained model and no PyTorch.
    `ms.Content().fit(log, catalog=products)` returns a `Recommender`.
    """

    name: ClassVar[str] = "content"
    space: ClassVar[Space] = {"rate": Between(0.1, 1.0), "cycles": Between(1, 8)}
    ordered_space: ClassVar[Space] = {"step": Between(0.3, 1.0)}

    dimension: Annotated[int, Field(ge=2, le=2_048)] | None = None
    """The length of an item's vector. None is 256, or less for a very large catalogue."""
    cycles: NonNegativeInt = 4
    """Passes over the log. A small log gets more, and one of millions of events fewer."""
    rate: PositiveFloat = 0.5
    """Adagrad's learning rate."""
    step: Step = 1.0
    """The weight of an event in a history, relative to the next one."""

    def learn(self, job: Job) -> Fitted:
        log, catalog = job.log, job.catalog
        if catalog is None or not catalog.columns:
            raise InputError("content ranks items by their attributes. Give them with --catalog.")
        terms = terms_of(catalog)
        if not terms.names and not embedding_columns(catalog):
            raise InputError("No two items of the catalogue share a word or a value.")
        usual = np.clip(USUAL_NUMBERS // len(catalog) // 32 * 32, LEAST_DIMENSIONS, MOST_DIMENSIONS)
        dimension = self.dimension or int(usual)
        fix = "Set a smaller dimension, or leave items out of the catalogue."
        machine.require_memory(4 * dimension * len(catalog), "content", fix)
        schedule = Schedule(dimension, self.cycles, self.rate, job.deadline, job.seed)
        embedder = learn_embedder(log, catalog, terms, schedule)
        vectors, bias = embedder.embed(catalog, terms)
        half_life = log.character.days / HALF_LIVES_A_LOG if log.character.half_life else None
        encoder = ContentEncoder(self.step, half_life, table=vectors)
        channel = Channel(self.name, encoder, ExactIndex.build(vectors, bias), embedder=embedder)
        return Fitted([with_vectors(channel, vectors, bias)], {})

    def updated(self, job: Job, channel: Channel, earlier: Ints, train: bool) -> Channel:
        assert job.catalog is not None
        return self.learn(job).channels[0] if train else embedded(channel, job.catalog)
