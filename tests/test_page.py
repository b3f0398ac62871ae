"""The `page` command, and its page in a browser."""

import hashlib
import importlib.util
import io
import json
import os
import shutil
import sys
import tarfile

import onnx
import pandas as pd
import pytest

from csvae_core import Scorer
from csvae_core.page_runtime import FILES, PACKAGE, VERSIONS
from keras_csvae import Policy
from tests import variants
from tests.browser import choose, chromium, save, serving, visit
from tests.helpers import ROOT, mixed_table, need
from tests.javascript import CLIENTS, assert_same_answers, loans, with_policy, without_strings

SAVED = ROOT / "tests" / "saved"
MARKUP = "<img src=x onerror=\"document.title='run'\">"


@pytest.fixture
def runtime(tmp_path):
    """Two small files where onnxruntime-web has its own."""
    folder = tmp_path / "project" / "node_modules" / PACKAGE / "dist"
    folder.mkdir(parents=True)
    for name in FILES.values():
        (folder / name).write_text(name)
    return folder


@pytest.fixture
def write(command, runtime, tmp_path):
    """Write a page into `site`; returns the status and the message."""

    def run(model=SAVED / "format_1_mixed.onnx", runtime=runtime):
        options = ["--runtime", runtime] if runtime else []
        return command("page", model, "-o", tmp_path / "site", *options)[::2]

    return run


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_a_page_replaces_an_earlier_one_and_leaves_other_files(write, runtime, tmp_path):
    site = tmp_path / "site"
    assert write()[0] == 0
    [older] = site.glob("parts-*")
    for path in (site / "notes.txt", older / "mine.js"):
        path.write_text("mine")
    (runtime / FILES["onnxruntime.js"]).write_text("a later release")
    assert write(SAVED / "format_1_codes.onnx", runtime.parents[2])[0] == 0
    manifest = json.loads((site / "page.json").read_text())
    assert manifest["model"] == "format_1_codes.onnx" and manifest["parts"] != older.name
    others = contents(site).keys() - manifest["files"].keys()
    assert others == {"page.json", "notes.txt", f"{older.name}/mine.js"}


@pytest.mark.parametrize("name", ["index.html", "page.json", "format_1_mixed.onnx"])
@pytest.mark.parametrize("is_edit", [False, True])
def test_a_page_replaces_no_file_of_the_users(write, tmp_path, name, is_edit):
    site = tmp_path / "site"
    write() if is_edit else site.mkdir()
    (site / name).write_text('{"files": {}}')
    before = contents(site)
    status, message = write()
    assert status == 2 and repr(name) in message and contents(site) == before


def test_a_model_in_the_folder_stays_the_users(write, tmp_path):
    (site := tmp_path / "site").mkdir()
    assert write(shutil.copy(SAVED / "format_1_codes.onnx", site / "m.onnx"))[0] == write()[0] == 0
    assert (site / "m.onnx").exists()


def test_nothing_outside_the_folder_is_removed_or_written(write, tmp_path):
    write()
    (outside := tmp_path / "outside.txt").write_text("mine")
    path = tmp_path / "site" / "page.json"
    manifest = json.loads(path.read_text())
    manifest["files"]["../outside.txt"] = hashlib.sha256(b"mine").hexdigest()
    path.write_text(json.dumps(manifest))
    assert write()[0] == 0 and outside.exists()
    (tmp_path / "site" / "format_1_codes.onnx").symlink_to(tmp_path / "absent")
    assert write(SAVED / "format_1_codes.onnx")[0] == 2 and not (tmp_path / "absent").exists()


def test_the_runtime_comes_from_npm_or_an_earlier_page(write, runtime, tmp_path, monkeypatch):
    assert json.loads((CLIENTS / "package.json").read_text())["dependencies"][PACKAGE] == VERSIONS
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "There is no onnxruntime-web in" in write(runtime=SAVED)[1]
    assert "no npm to fetch it" in write(runtime=None)[1]

    def set_npm(code):
        (tmp_path / "npm").write_text(f"#!{sys.executable}\nimport shutil, sys\n{code}")
        (tmp_path / "npm").chmod(0o755)

    set_npm("sys.exit('no network')")
    assert "no network" in write(runtime=None)[1] and not (tmp_path / "site").exists()
    with tarfile.open(archive := tmp_path / "web.tgz", "w:gz") as members:
        members.add(runtime, "package/dist")
    set_npm(f"shutil.copy({str(archive)!r}, '.')")
    assert write(runtime=None)[0] == 0
    fetched = contents(tmp_path / "site")
    (tmp_path / "npm").unlink()
    assert write(runtime=None)[0] == write()[0] == 0 and contents(tmp_path / "site") == fetched


def test_a_model_that_the_page_would_refuse_is_refused_at_once(write, lender, tmp_path):
    two = Policy("equal", actions={"review": 2}, capacity={"review": 3, "bad": 5})
    assert "a capacity for each" in write(with_policy(lender[1], two, tmp_path / "a.onnx"))[1]
    assert "'shop', 'note'" in write(without_strings(lender[1], tmp_path / "b.onnx"))[1]
    assert "Export it first" in write(SAVED / "format_1_csvae.keras")[1]
    assert not (tmp_path / "site").exists()


@pytest.fixture(scope="module")
def browser():
    has_tools = importlib.util.find_spec("playwright") and shutil.which("chromium")
    need(has_tools and (CLIENTS / "node_modules").exists(), "Chromium, and npm install in export/")
    with chromium() as opened:
        yield opened


@pytest.fixture
def show(browser, write, tmp_path):
    """Write a model's page, and visit it."""
    with serving(tmp_path) as address:

        def run(model):
            assert model is None or write(model, CLIENTS)[0] == 0
            return visit(browser, f"{address}site/")

        yield run
        for context in browser.contexts:
            context.close()


def column(page, title):
    place = page.locator("#rows th").all_text_contents().index(title) + 1
    return page.locator(f"#rows td:nth-child({place})").all_text_contents()


def fill(page, record):
    page.click("text=One row")
    for name, value in record.items():
        page.get_by_label(name, exact=True).fill(str(value))
    page.click("text=Decide >> nth=-1")
    page.locator("#answer > *").first.wait_for()
    return page.inner_text("#answer")


def test_every_row_of_a_file_is_shown_explained_and_saved(show, lender, command, tmp_path):
    policy = Policy(lender[0].costs, actions={"review": 0.3}, capacity={"review": 5})
    model = with_policy(lender[1], policy, tmp_path / "loans #2.onnx")
    frame, file = loans(230, seed=6)[0], tmp_path / "july.csv"
    frame.loc[228, ["id", "city", "amount"]] = ["=1+1", "Genève", 9e6]
    frame.to_csv(file, index=False, sep=";", decimal=",", encoding="cp1252")
    page = show(model)
    assert page.title() == page.text_content("h1") == model.name
    assert hashlib.sha256(model.read_bytes()).hexdigest()[:8] in page.text_content("#status")

    assert "Scored 230 rows of july.csv" in choose(page, file)
    assert "In 1 row, such as “Genève”, city is unseen" in page.inner_text("#notes")
    expected = command("predict", model, file, *(f"--keep={name}" for name in frame))[1]
    found = pd.read_csv(io.StringIO(save(page)), dtype=str)
    assert found.pop("to_check")[228].startswith("unseen: city; out of range: amount")
    assert_same_answers(found.to_csv(index=False), expected)
    assert found["id"][228] == "'=1+1"

    page.fill("#page", "5")
    page.press("#page", "Enter")
    page.get_by_text("201 to 230 of 230").wait_for()
    assert column(page, "id") == frame["id"][200:].tolist()
    assert column(page, "Decision") == found["decision"][200:].tolist()
    page.get_by_label("Why, for row 229").click()
    assert "amount is out of training's range" in page.inner_text("#why")
    page.keyboard.press("Escape")
    page.select_option("#filter", label="review (5)")
    page.get_by_text("1 to 5 of 5").wait_for()
    page.select_option("#filter", "all")
    page.select_option("#order", "rank")
    page.fill("#search", "00012-")
    page.get_by_text("1 to 1 of 1").wait_for()
    assert column(page, "Rank") == [found["rank"][12]]

    # The same name again, with other rows; and then with a fault.
    assert "Scored 30 rows of july.csv" in choose(page, variants.write(variants.PLAIN, file))
    assert column(page, "Row") == list(map(str, range(1, 31)))
    said = choose(page, variants.write(variants.cell("opened", "2023-02-31"), file))
    assert 'Column "opened", row 3' in said and not page.is_visible("#results")


def test_a_typed_row_is_explained_until_it_changes(show, lender):
    frame = loans(200, seed=7)[0]
    chances = lender[0].predict(frame)[:, 0]
    row = abs(chances - 0.32).argmin()
    page = show(lender[1])
    said = fill(page, frame.drop(columns="id").iloc[row].to_dict())
    assert "Decision: bad" in said and "“good” is the likeliest" in said
    assert "a false alarm 1, so “bad” is the answer from a chance of 16.7%" in said
    shown = float(page.locator("#answer data").first.get_attribute("value"))
    assert shown == pytest.approx(chances[row], abs=1e-5)
    page.get_by_label("amount").fill("much")
    assert page.inner_text("#answer") == ""
    assert '"much", which is not a number' in fill(page, {})


def test_a_reload_gets_the_new_model_whose_names_stay_text(show, write, tmp_path):
    model = shutil.copy(SAVED / "format_1_array.onnx", tmp_path / "m.onnx")
    page = show(model)
    assert "Decision: " in fill(page, {"0": 1.5})
    proto = onnx.load(SAVED / "format_1_compact.onnx")
    entry = proto.metadata_props[0]
    entry.value = entry.value.replace('"city"', json.dumps(MARKUP)).replace('"ok"', '"o<b>k"')
    onnx.save(proto, model)
    assert write(model, CLIENTS)[0] == 0
    for path in (tmp_path / "site").rglob("*"):
        os.utime(path, (0, 0))  # As a copy may leave them, so that a server says "not modified".
    page.reload()
    page.get_by_text("from 7 columns").wait_for()

    frame = mixed_table(20)[0].assign(opened="", city="<i>Paris").rename(columns={"city": MARKUP})
    dragged = page.evaluate_handle(
        """(text) => {
          const dragged = new DataTransfer();
          dragged.items.add(new File([text], "<i>.csv"));
          return dragged;
        }""",
        frame.to_csv(index=False),
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": dragged})
    page.get_by_label("Why, for row 1", exact=True).click()
    assert column(page, "Decision") == Scorer(model).decide(frame).tolist()
    # A compact file has no counts of its own.
    assert f"In 20 rows, such as “<i>Paris”, {MARKUP} is unseen" in page.inner_text("#notes")
    assert page.locator("img, b, i").count() == 0


def test_a_large_file_leaves_the_page_in_use_and_yields_to_a_later_one(show, tmp_path):
    header, rows = "a,b,c,d\n", "1,2,3,4\n0,,1,-1\n" * 50_000
    page = show(SAVED / "format_1_array.onnx")
    large = variants.write(header + rows, tmp_path / "large.csv")
    assert "Scored 100,000 rows" in choose(page, large)
    assert len(page.workers) == 1 and len(column(page, "Row")) == 50
    assert save(page).count("\n") == 100_001
    page.set_input_files("#file", large)
    small = variants.write(header + rows[:16], tmp_path / "small.csv")
    assert "Scored 2 rows of small.csv" in choose(page, small)
    assert save(page).count("\n") == 3


def test_a_missing_part_is_named(show, write, tmp_path):
    assert write(runtime=CLIENTS)[0] == 0
    site = tmp_path / "site"
    for pattern in ("*.wasm", "dates.js", "*.onnx", "page.js", "page.json"):
        [path] = site.rglob(pattern)
        aside = path.rename(tmp_path / "aside")
        said = show(None).text_content("#status.error")
        assert f"{path.relative_to(site).as_posix()} is missing" in said
        aside.rename(path)
