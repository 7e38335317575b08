"""`matchstage fit LOG -o MODEL` with no options, on each data set's test part."""

import json

import matchstage as ms
from benchmarks.measure import matchstage, run_parts


def fit_and_test(data, scratch, name, figures, *tests):
    model, folder = scratch / "m", data / name
    run = matchstage("fit", folder / "train.csv.gz", "-o", model)
    found = []
    for test in tests:
        options = [folder / f"{o}.csv.gz" if o.startswith(("train", "test")) else o for o in test]
        metrics = json.loads(matchstage("evaluate", model, *options, "--json").output)["metrics"]
        found += [f"{figure} {metrics[figure]['mean']:.4f}" for figure in figures]
    print(
        f"{name}: {', '.join(found)}; {' + '.join(ms.load(model).record.channels)}; "
        f"{run.seconds:.0f} s, peak {run.peak_gib:.1f} GiB",
        flush=True,
    )


def part(name, figures, *tests):
    def run(data, scratch):
        fit_and_test(data, scratch, name, figures, *tests)

    run.__name__ = name
    return run


USERS = ["--histories", "test_history", "--targets", "test_targets"]
SHOP = ["--histories", "train", "--targets", "test_targets", "--seen"]
PARTS = [
    *(part(name, ["ndcg@100"], USERS) for name in ("ml-1m", "gowalla")),
    *(
        part(name, ["recall@20", "mrr@20"], ["--sessions", "test"])
        for name in ("yoochoose-1-64", "diginetica", "nowplaying")
    ),
    part("online-retail", ["ndcg@20"], [*SHOP, "keep"], [*SHOP, "drop"]),
]

if __name__ == "__main__":
    run_parts(__doc__, *PARTS)
