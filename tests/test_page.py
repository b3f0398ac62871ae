"""The web page, in a browser."""

import functools
import http.server
import shutil
import threading
from contextlib import contextmanager

import numpy as np

from keras_csvae import CSVAE, export
from tests.helpers import ROOT, SMALL, mixed_table, need

CLIENTS = ROOT / "export"
MARKUP = "<img src=x onerror=\"document.title='run'\">"


@contextmanager
def web_page(file, folder):
    """The page in a browser, served from `folder` with an exported file."""
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        need(False, "playwright")
    need(
        shutil.which("chromium") and (CLIENTS / "node_modules").exists(),
        "Chromium, and npm install in export/",
    )
    for path in CLIENTS.iterdir():
        (folder / path.name).symlink_to(path)
    for suffix in ("", ".json"):
        (folder / f"model.onnx{suffix}").unlink(missing_ok=True)
        shutil.copy(f"{file}{suffix}", folder / f"model.onnx{suffix}")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        sync_playwright() as driver,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        page.get_by_text("Ready.").wait_for()
        yield page
        server.shutdown()


def shown(page):
    """The probabilities and the decisions."""
    shares = page.eval_on_selector_all("#results data", "cells => cells.map(c => Number(c.value))")
    decisions = page.locator("#results td:nth-child(2)").all_text_contents()
    return np.reshape(shares, (len(decisions), -1)), decisions


def drop(page, text):
    make = """text => {
        const dragged = new DataTransfer();
        dragged.items.add(new File([text], 'rows.csv'));
        return dragged;
    }"""
    page.dispatch_event("#drop", "drop", {"dataTransfer": page.evaluate_handle(make, text)})


def test_the_web_page_scores_a_form_and_a_dropped_file_and_keeps_names_as_text(tmp_path):
    frame, labels = mixed_table()
    frame, model = frame.rename(columns={"age": MARKUP}), CSVAE(seed=0, **SMALL)
    model.fit(frame, np.where(labels == "fraud", "<b>fraud</b>", labels.astype(object)), verbose=0)
    frame.loc[0, "city"] = " ZÜRICH"
    with web_page(export.to_onnx(model, tmp_path / "own.onnx").path, tmp_path) as page:
        for label in page.locator("#fields label").all():
            label.locator("input").fill(str(frame.loc[0, label.locator("span").text_content()]))
        page.get_by_role("button", name="Decide").click()
        page.get_by_text("Scored 1:").wait_for()
        np.testing.assert_allclose(shown(page)[0], model.predict(frame[:1]), atol=1e-5)

        drop(page, frame[:40].to_csv(index=False))
        page.get_by_text("Scored 40:").wait_for()
        probabilities, decisions = shown(page)
        np.testing.assert_allclose(probabilities, model.predict(frame[:40]), atol=1e-5)
        assert decisions == model.decide(frame[:40]).tolist()
        assert "<b>fraud</b>" in decisions
        assert page.locator("img, b").count() == 0
        page.screenshot(path=tmp_path / "page.png")

        drop(page, frame[:3].assign(amount="<0.1").to_csv(index=False))
        page.get_by_text('Column "amount", row 1').wait_for()
