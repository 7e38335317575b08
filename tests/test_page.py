"""Tests the server's page in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import matchstage as ms
from benchmarks.servers import serving
from matchstage.serve.access import KEY_VARIABLE
from tests.test_serving import KEY, RELEASED

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
HOSTILE = "<img src=x onerror=alert(1)> teapot " + "long" * 30
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH."),
]


def test_a_history_is_built_by_keyboard_on_a_phone_and_by_mouse(tmp_path):
    model = ms.load(RELEASED / "gru4rec-matrix.format1")
    ids = model.items.tolist()
    model = model.with_catalog({"item": ids, "name": [HOSTILE, *(f"Thing {i}" for i in ids[1:])]})
    model.save(tmp_path / "m")
    with serving(tmp_path / "m", **{KEY_VARIABLE: KEY}) as server, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 360, "height": 740})
        home, fetched, errors = f"http://127.0.0.1:{server.port}/", [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        expect.set_options(timeout=60_000)
        names, keys = page.locator("#list .name"), page.keyboard

        page.goto(home)
        expect(page.get_by_label("API key")).to_be_focused()
        keys.type(f"{KEY}\n")
        expect(names).to_have_text(model.recommend(k=12).names)
        keys.type("TEAPOT\n")
        expect(page.locator("#history button")).to_have_text([HOSTILE])
        hits = model.recommend(ids[:1], 12)
        expect(names).to_have_text(hits.names)
        expect(page.locator("#list .why").first).to_contain_text(f"because of {HOSTILE}")
        assert page.locator("img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        page.set_viewport_size({"width": 1_280, "height": 800})
        names.first.click()
        history = [ids[0], hits.items[0]]
        expect(names).to_have_text(model.recommend(history, 12).names)
        expect(page.locator("#list button").first).to_be_focused()
        interests = model.interests(history)
        expect(page.locator("#interests .name")).to_have_text(
            [n for i in interests for n in i.names]
        )
        left, right = (page.locator("#interests > div").nth(at).bounding_box() for at in (0, 1))
        assert left["y"] == right["y"]

        page.locator("#history button").first.press("Enter")
        expect(names).to_have_text(model.recommend(history[1:], 12).names)
        assert not errors
        assert all(url.startswith(home) for url in fetched)
