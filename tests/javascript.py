"""Running the JavaScript, and comparing its answers with the command's."""

import io
import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import onnx
import pandas as pd

from csvae_core.card import METADATA_KEY, Card
from csvae_core.onnx_graph import OnnxFile
from tests.helpers import ROOT, need

CLIENTS = ROOT / "export"
MODULE = ROOT / "csvae_core" / "javascript"
# A script has these, the module's public names and `given`, and returns what JSON can hold.
PRELUDE = f"""
import {{ readFileSync }} from "node:fs";
import ort from "onnxruntime-node";
import {{ InputError, Scorer, Table, toCsv }} from "./scoring.js";
const part = (name) => import("{MODULE.as_uri()}/" + name);
const open = (path) => Scorer.open(ort, readFileSync(path));
const refusal = (error) => {{
  if (error instanceof InputError) return {{ error: error.message }};
  throw error;
}};
const given = JSON.parse(await new Response(process.stdin).text());
"""


def node(*arguments, cwd=CLIENTS, **options):
    has_runtime = shutil.which("node") and (CLIENTS / "node_modules").exists()
    need(has_runtime, "Node.js, and npm install in export/")
    return subprocess.run(
        ["node", *arguments], cwd=cwd, capture_output=True, encoding="utf-8", **options
    )


def javascript(script, given=None):
    whole = f"{PRELUDE} console.log(JSON.stringify(await (async () => {{ {script} }})()));"
    done = node("--input-type=module", "-e", whole, input=json.dumps(given, default=str))
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


def in_node(pairs, keep=()):
    """For each model and file, {"csv": ...} or {"error": ...}."""
    script = """
    const [scorers, results] = [{}, []];
    async function score(model, file) {
      const scorer = (scorers[model] ??= await open(model));
      const table = await Table.read(readFileSync(file));
      return { csv: toCsv(scorer, table, await scorer.score(table), { keep: given.keep }) };
    }
    for (const pair of given.pairs) results.push(await score(...pair).catch(refusal));
    return results;
    """
    return javascript(script, {"pairs": list(pairs), "keep": keep})


def assert_same_answers(found, expected):
    """Of two CSV texts. Ranks may differ only between rows that are as good as tied."""
    found, expected = (
        pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)
        for text in (found, expected)
    )
    assert found.columns.tolist() == expected.columns.tolist()
    numbers = expected.filter(regex="^(p_.*|saving|rank)$").columns
    pd.testing.assert_frame_equal(found.drop(columns=numbers), expected.drop(columns=numbers))
    found, expected = (f[numbers].apply(pd.to_numeric).astype(float) for f in (found, expected))
    np.testing.assert_allclose(found.filter(like="p_"), expected.filter(like="p_"), 0, 1e-5)
    np.testing.assert_allclose(found["saving"], expected["saving"], 1e-4, 1e-4)
    np.testing.assert_allclose(found["rank"], expected["rank"], 0, 1)
    assert (found["rank"].sub(expected["rank"]).abs() > 0).sum() <= len(found) // 50


def with_policy(source, policy, path):
    """A copy of an exported file whose card has another policy. No scorer reads the graph's."""
    proto = onnx.load(source)
    [entry] = [entry for entry in proto.metadata_props if entry.key == METADATA_KEY]
    card = Card.read(entry.value)
    policy = policy.for_classes(card.policy.classes, card.class_totals)
    entry.value = json.dumps(json.loads(entry.value) | replace(card, policy=policy).describe())
    onnx.save(proto, path)
    return path


def without_strings(source, path):
    """A copy that begins at `codes` and `words`, as with `text=False`, and takes no tracing."""
    proto = onnx.load(source)
    card = Card.read(proto.metadata_props[0].value)
    inputs = card.tensors(card.schema.no_rows())
    cut = onnx.load_from_string(OnnxFile(source.read_bytes()).between(inputs, "probabilities"))
    cut.metadata_props.extend(proto.metadata_props)
    onnx.save(cut, path)
    return path


def loans(rows=1200, seed=0):
    """Every kind of column, in characters that Windows-1252 has."""
    random = np.random.default_rng(seed)
    words = ["late", "très", "bien", "fine", "again", "the", "car", "roof", "moved", "job"]
    frame = pd.DataFrame(
        {
            "id": [f"{n:05}-{seed}" for n in range(rows)],
            "amount": np.exp(random.normal(7, 0.8, rows)).round(2),
            "rate": pd.Series(random.normal(size=rows).round(3)).mask(random.random(rows) < 0.1),
            "meter": 5_000_000_000 + random.integers(200, size=rows),
            "opened": np.datetime64("2024-01-01") + random.integers(300, size=rows),
            "seen": np.datetime64("2024-01-01T00:00") + random.integers(400_000, size=rows),
            "wait": pd.to_timedelta(random.integers(9000, size=rows), unit="min"),
            "member": random.random(rows) < 0.4,
            "city": random.choice(["Zürich", "Oslo", "L’Aquila", "007"], rows),
            "shop": [f"Shop {n:03}" for n in random.integers(40, size=rows)],
            "note": [" ".join(random.choice(words, random.integers(2, 7))) for _ in range(rows)],
        }
    )
    odds = np.log(frame["amount"]) - 9 + 2 * (frame["city"] == "Zürich") - frame["member"]
    odds += frame["note"].str.contains("très") + frame["rate"].fillna(0)
    return frame, np.where(odds + random.logistic(size=rows) > 0, "bad", "good")
