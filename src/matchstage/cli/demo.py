"""The demo command: the whole way from a log to a list, on a made-up shop."""

from importlib.util import find_spec

from matchstage.cli.terminal import print_table

BASKET = ["K003", "K027", "C291"]


def demo() -> None:
    """Fit, evaluate and recommend on a generated shop."""
    import matchstage as ms
    from matchstage.data.shop import generate_shop

    shop = generate_shop()
    log = ms.read(shop.orders)
    split = ms.splits.by_users(log, share=0.2)
    print(
        f"A generated shop: {log!r}. A fifth of the customers are set aside for testing.\n",
        flush=True,
    )

    models = [ms.Popular(), ms.RecVAE()] if find_spec("torch") else [ms.Popular()]
    rows = []
    for model in models:
        fitted = model.fit(split.train).with_catalog(shop.products)
        figures = ms.evaluate(fitted, split.histories, split.targets, k=20).metrics
        shown = [figures[name] for name in ("recall@20", "ndcg@20")]
        rows.append([model.name, *(f"{e.mean:.3f} ({e.low:.3f} to {e.high:.3f})" for e in shown)])
    print("\nHow well each model finds what those customers bought, with 95% intervals:")
    print_table(["model", "Recall@20", "NDCG@20"], rows)
    if len(models) == 1:
        print(
            "RecVAE was left out. To fit it, run in matchstage's folder: pip install '.[train]'\n"
        )

    names = dict(shop.products.iter_rows())
    print(
        f"A visitor's basket: {', '.join(names[code] for code in BASKET)}. Next, from {model.name}:"
    )
    table = fitted.recommend(BASKET, k=8).table().select("rank", "item", "name", "score")
    print_table(table.columns, table.iter_rows())
    print("On your own log:\n  matchstage fit LOG -o my.model")
    print("  matchstage recommend my.model --items A,B,C")
