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

    @property
    def events(self) -> pl.DataFrame:
        """The orders with views, carts and returns around them: customer, product, event, date."""
        rng, orders = np.random.default_rng(0), self.orders
        # Whoever buys a product first looks at a few that stand beside it in the catalogue.
        codes, count = self.products["product"], len(orders)
        own = orders["product"].replace_strict(codes, np.arange(len(codes))).to_numpy()
        others = codes.gather((own + rng.integers(1, 9, count)) % len(codes))

        def some(event: str, share: float, hours: float, products: pl.Series) -> pl.DataFrame:
            shift = (hours * 3.6e9 * rng.uniform(0.6, 1, count)).astype("timedelta64[us]")
            date = pl.col("date") + pl.Series(shift)
            rows = orders.select("customer", product=products, event=pl.lit(event), date=date)
            return rows.filter(rng.random(count) < share)

        bought = orders["product"]
        parts = [
            some("view", 0.9, -48, bought), some("view", 0.9, -48, others),
            some("cart", 0.7, -24, bought), some("cart", 0.1, -24, others),
            some("purchase", 1, 0, bought), some("return", 0.03, 200, bought),
        ]  # fmt: skip
        return pl.concat(parts).sort("date", "customer", "product")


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
