"""The manual's examples run, its links and paths exist, and its generated pages are current."""

import re
import shlex
from pathlib import Path

import httpx
import pytest

import matchstage as ms
from benchmarks.servers import serving
from matchstage.models.registry import MODELS
from scripts import reference

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = {
    page.name: blocks
    for page in PAGES
    if (blocks := re.findall(r"```(sh|python|text)\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.slow
@pytest.mark.parametrize("blocks", BLOCKS.values(), ids=BLOCKS)
def test_a_page_runs_from_top_to_bottom(blocks, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # extending.md registers this model. Setting it here has it removed afterwards.
    monkeypatch.setitem(MODELS, "successors", ms.Popular)
    exec(BLOCKS["tutorial.md"][0][1], {})
    names, printed = {"__name__": __name__}, []
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        elif language == "text":
            # A text block shows lines that the last command printed.
            assert set(code.splitlines()) <= set(printed)
        for line in re.findall(r"^matchstage (.*)", code, re.MULTILINE):
            command, *arguments = shlex.split(line, comments=True)
            if command == "serve":
                ms.EASE().fit("orders.csv").save(arguments[0])
                with serving(*arguments) as server:
                    url = f"http://127.0.0.1:{server.port}/model"
                    assert httpx.get(url, trust_env=False).json()["excluded"] == 1
                continue
            outcome = cli(command, *arguments)
            printed = (outcome.out + outcome.err).splitlines()
            assert outcome.code == 0, outcome.err
            assert "does not know" not in outcome.err
            assert "metrics are too good" not in outcome.err
            assert "not honest" not in outcome.err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_generated_pages_match_the_code():
    for path, text in reference.pages().items():
        assert path.read_text(encoding="utf-8") == text, f"{path.name} is stale. Run `make docs`."


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in (ROOT / "docs").glob("*.md")}


def test_the_architecture_names_only_files_that_exist():
    text = (ROOT / "docs" / "architecture.md").read_text()
    named = set(re.findall(r"`([a-z_/]+(?:\.py|/))`", text))
    found = [*(ROOT / "src").rglob("*"), *(ROOT / "benchmarks").glob("*.py")]
    assert named
    assert not {name for name in named if not any(path.match(name) for path in found)}
