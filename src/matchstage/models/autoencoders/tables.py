"""An autoencoder's item tables, and their initial values."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from matchstage.data.histories import Histories
from matchstage.models.training import spectral
from matchstage.models.training.process_group import ProcessGroup

INPUT_STD = 0.3
OUTPUT_LENGTH = 0.55


class Tables(NamedTuple):
    """The weights that have a row for each item."""

    inputs: Tensor
    """(items, hidden): the encoder's first layer."""
    outputs: Tensor
    """(items, query width): the decoder's last layer."""
    bias: Tensor
    """(items, 1)."""


def random_tables(items: int, hidden: int, width: int) -> Tables:
    """Initialises the tables as torch does a linear layer."""

    def uniform(columns: int, fan_in: int) -> Tensor:
        return torch.empty(items, columns).uniform_(-(fan_in**-0.5), fan_in**-0.5)

    return Tables(uniform(hidden, items), uniform(width, width), uniform(1, width))


def spectral_tables(
    sets: Histories, items: int, hidden: int, width: int, group: ProcessGroup
) -> Tables:
    """Starts items that share users close together, and the bias at log popularity."""
    counts = group.counts(sets.items, items)
    directions = spectral.singular_vectors(sets, counts, max(hidden, width), group)
    return Tables(
        functional.normalize(directions[:, :hidden]).mul_(INPUT_STD * hidden**0.5),
        functional.normalize(directions[:, :width]).mul_(OUTPUT_LENGTH),
        torch.from_numpy(spectral.log_popularity(counts)),
    )
