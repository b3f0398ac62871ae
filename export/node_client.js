// Score a CSV file in Node.js:  npm install && node node_client.js m.onnx rows.csv

import { readFile } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import { parseArgs } from "node:util";
import { InputError, Scorer, Table, toCsv } from "./scoring.js";

const USAGE = "Usage: node node_client.js MODEL.onnx DATA.csv [--csv] [--keep COL]...";
const OPTIONS = { csv: { type: "boolean" }, keep: { type: "string", multiple: true } };

// onnxruntime reads this as it is loaded, which a plain import would do before any statement.
process.env.ORT_DISABLE_TELEMETRY ??= "1";
const { default: ort } = await import("onnxruntime-node");

function jsonLines(table, answers, keep) {
  const places = table.find(keep);
  return answers.map(
    (
      { row, decision, probabilities, expected_costs, saving, rank, blank, unseen, out_of_range },
      index,
    ) => {
      const counts = {
        blank: blank.length,
        unseen: unseen.length,
        out_of_range: out_of_range.length,
      };
      const line = {
        row,
        decision,
        probabilities,
        expected_costs,
        saving,
        rank,
        ...counts,
        columns: { blank, unseen, out_of_range },
      };
      if (keep.length)
        line.kept = Object.fromEntries(
          places.map((place) => [table.names[place], table.columns[place][index]]),
        );
      return `${JSON.stringify(line)}\n`;
    },
  );
}

async function main() {
  const {
    values: { csv, keep = [] },
    positionals,
  } = parseArgs({ options: OPTIONS, allowPositionals: true });
  if (positionals.length !== 2) throw new InputError(USAGE);
  const [model, data] = positionals;
  const scorer = await Scorer.open(ort, await readFile(model));
  const table = await Table.read(await (data === "-" ? buffer(process.stdin) : readFile(data)));
  for (const note of table.notes) console.error(note);
  const answers = await scorer.score(table);
  for (const text of csv
    ? [toCsv(scorer, table, answers, { keep })]
    : jsonLines(table, answers, keep))
    process.stdout.write(text);
}

process.stdout.on("error", (error) => {
  if (error.code !== "EPIPE") throw error;
  process.exit(141); // The reader, such as `head`, has all it wants.
});

try {
  await main();
} catch (error) {
  // Node's own errors about files and arguments have a code.
  if (!(error instanceof InputError || error.code)) throw error;
  console.error(error.message);
  process.exitCode = 2;
}
