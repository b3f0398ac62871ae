// Reading, scoring and sorting, away from the thread that draws the page.

import { Scorer, Table } from "../index.js";
import * as ort from "../runtime/onnxruntime.js";
import { ScoredFile } from "./scored.js";

const MOST_CHOICES = 1000; // A column of codes can have a million.
const MILLISECONDS_BUSY = 100; // Between looks at other messages.

let scorer;
let scored;
let latestFile;

async function bytesAt(url, options) {
  const response = await fetch(url, options);
  if (!response.ok) throw new Error(`${url} gave the status ${response.status}.`);
  return response.arrayBuffer();
}

/** Browsers have digests only over HTTPS and on this computer. */
async function fingerprintOf(bytes) {
  const digest = await crypto.subtle?.digest("SHA-256", bytes);
  return digest && new DataView(digest).getUint32(0).toString(16).padStart(8, "0");
}

const methods = {
  async open(url) {
    // The runtime is fetched here so that it loads whatever type a server gives it.
    const [model, wasm] = await Promise.all([
      bytesAt(url, { cache: "no-store" }),
      bytesAt(new URL("../runtime/onnxruntime.wasm", import.meta.url)),
    ]);
    Object.assign(ort.env.wasm, { wasmBinary: wasm, numThreads: 1 });
    scorer = await Scorer.open(ort, model);
    const columns = scorer.schema.columns
      .filter(({ kind }) => kind !== "ignore")
      .map(({ name, kind, low, high, decimal_mark, categories }) => ({
        name,
        kind,
        low,
        high,
        decimal_mark,
        categories: categories?.slice(0, MOST_CHOICES),
      }));
    return { policy: scorer.policy, columns, fingerprint: await fingerprintOf(model) };
  },

  async scoreRow(record) {
    // Columns that are matched by position must all be there.
    const blanks = scorer.schema.named ? [] : scorer.schema.columns.map(({ name }) => [name, ""]);
    const [answer] = await scorer.score([{ ...Object.fromEntries(blanks), ...record }], {
      capacity: false,
    });
    return answer;
  },

  async scoreFile(file, report) {
    [latestFile, scored] = [file, undefined];
    const stopIfReplaced = () => {
      if (latestFile !== file) throw new Error("Another file was chosen.");
    };
    const table = await Table.read(file);
    let rested = performance.now();
    async function onProgress(done) {
      if (performance.now() - rested < MILLISECONDS_BUSY) return;
      report(done / table.length);
      await new Promise((resolve) => setTimeout(resolve));
      rested = performance.now();
      stopIfReplaced();
    }
    const answers = await scorer.score(table, { onProgress });
    stopIfReplaced();
    scored = new ScoredFile(scorer, table, answers);
    return scored.summary();
  },

  view: (choices) => scored.view(choices),
  csv: () => scored.csv(),
};

self.onmessage = async ({ data: { id, method, argument } }) => {
  try {
    postMessage({
      id,
      result: await methods[method](argument, (progress) => postMessage({ id, progress })),
    });
  } catch (error) {
    postMessage({ id, error: { name: error.name, message: error.message ?? String(error) } });
  }
};
