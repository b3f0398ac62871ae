"""Serving a folder, and using its page in Chromium."""

import functools
import http.server
import shutil
import threading
from contextlib import contextmanager
from pathlib import Path


class _Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextmanager
def serving(folder):
    """Gives the folder's address."""
    handler = functools.partial(_Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


def visit(browser, address, **options):
    page = browser.new_page(**options)
    page.set_default_timeout(120_000)
    page.goto(address)
    page.locator("main:visible, #status.error").wait_for()
    return page


def choose(page, file):
    """Score a file, and return what the page says of it."""
    page.set_input_files("#file", file)
    page.locator("#results:visible, #file-status.error").wait_for()
    return page.text_content("#file-status")


def save(page):
    """The text of the saved file."""
    with page.expect_download() as download:
        page.click("#save")
    return Path(download.value.path()).read_text("utf-8-sig")
