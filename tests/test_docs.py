"""Every command and snippet in the manual runs."""

import re
import shlex
from pathlib import Path

import pytest

import matchstage as ms
from matchstage.models.registry import MODELS
from tests.logs import pairs_of

ROOT = Path(__file__).parents[1]
BLOCKS = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (blocks := re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("blocks", BLOCKS.values(), ids=BLOCKS)
def test_a_page_runs_from_top_to_bottom(blocks, shop, split, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A page adds one, which is taken out again afterwards.
    monkeypatch.setitem(MODELS, "successors", ms.Popular)
    shop.orders.write_csv("orders.csv")
    shop.products.write_csv("products.csv")
    Path("today.csv").write_text(
        "customer,product,date\nnew,K003,2027-01-02\nnew,K999,2027-01-02\n"
    )
    Path("garden.txt").write_text("G120\nG121\nG122\n")
    Path("leavers.txt").write_text("10003\n")
    Path("sold-out.txt").write_text("K001\n")
    for name, part in (("shown.csv", split.histories), ("hidden.csv", split.targets)):
        Path(name).write_text("\n".join(map(",".join, [("user", "item"), *pairs_of(part)])))
    names = {"__name__": __name__}
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        for line in re.findall(r"^matchstage (.*)", code, re.MULTILINE):
            outcome = cli(*shlex.split(line, comments=True))
            assert outcome.code == 0, outcome.err
            assert "does not know" not in outcome.err
