"""A made-up shop whose customers have tastes, for the demo, the tests and the docs."""

from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl

AISLES = {
    "K": ["teapot", "mug", "ladle", "skillet", "whisk"],
    "G": ["trowel", "planter", "hose", "bird feeder", "rake"],
    "C": ["tent", "lantern", "flask", "hammock", "compass"],
    "S": ["notebook", "fountain pen", "stapler", "desk tray", "folder"],
    "P": ["dog lead", "cat bed", "feeding bowl", "chew toy", "collar"],
    "B": ["towel", "soap dish", "bath mat", "mirror", "robe"],
}
COLOURS = ["red", "blue", "green", "black", "white", "yellow", "copper", "striped"]
SIZES = ["Small", "Large", "Classic"]


class Shop(NamedTuple):
    orders: pl.DataFrame
    """customer, product, date."""
    products: pl.DataFrame
    """product, name."""


def generate_shop(customers: int = 4_000, seed: int = 0) -> Shop:
    """Each customer favours two aisles and a colour, and buys no product twice."""
    rng = np.random.default_rng(seed)
    stock = [
        (aisle, colour, f"{size} {COLOURS[colour]} {thing}")
        for aisle, things in enumerate(AISLES.values())
        for thing, colour, size in product(things, range(len(COLOURS)), SIZES)
    ]
    aisles, colours, names = map(np.array, zip(*stock, strict=True))
    codes = np.array([f"{list(AISLES)[aisle]}{at:03}" for at, aisle in enumerate(aisles)])

    favourite = rng.integers(len(AISLES), size=(customers, 2, 1))
    appeal = 3.5 * (aisles == favourite).any(1) + rng.normal(0, 0.7, len(stock))
    appeal += 2.0 * (colours == rng.integers(len(COLOURS), size=(customers, 1)))
    # The top of Gumbel-perturbed scores is a draw without replacement.
    wishes = np.argsort(-(appeal + rng.gumbel(size=appeal.shape)))
    buyers, places = np.nonzero(np.arange(len(stock)) < 3 + rng.geometric(1 / 15, (customers, 1)))
    seconds = rng.integers(365 * 86_400, size=len(buyers)).astype("timedelta64[s]")
    orders = {
        "customer": (10_000 + buyers).astype(str),
        "product": codes[wishes[buyers, places]],
        "date": np.datetime64("2026-01-01", "us") + seconds,
    }
    return Shop(pl.DataFrame(orders).sort("date"), pl.DataFrame({"product": codes, "name": names}))
