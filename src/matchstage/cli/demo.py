"""The demo command: the whole way from a log to a list, on a made-up shop."""

from matchstage.cli.selecting import show
from matchstage.cli.terminal import print_table

BASKET = ["K003", "K027", "C291"]


def demo() -> None:
    """Compare, fit and recommend on a generated shop."""
    import matchstage as ms
    from matchstage.data.shop import generate_shop

    shop = generate_shop()
    log = ms.read(shop.orders)
    print(f"A generated shop: {log!r}.\n", flush=True)
    show(ms.compare(log, split="users"))

    print("\nThe same shop's views, carts and returns say more than its orders alone.", flush=True)
    fitted = ms.Auto(networks=False).fit(shop.events, catalog=shop.products)
    names = dict(shop.products.iter_rows())
    print(f"\nA visitor's basket: {', '.join(names[code] for code in BASKET)}. Next:")
    basket = [{"item": code, "event": "cart"} for code in BASKET]
    table = fitted.recommend(basket, k=8).table().select("rank", "item", "name", "score")
    print_table(table.columns, table.iter_rows())
    print("On your own log:\n  matchstage fit LOG -o my.model")
    print("  matchstage recommend my.model --items A,B,C")
