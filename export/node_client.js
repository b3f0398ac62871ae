// Score a CSV file in Node.js:  npm install && node node_client.js m.onnx rows.csv

import { readFileSync } from "node:fs";
import Papa from "papaparse";
import { parseCsv, score } from "./scoring.js";

// onnxruntime reads this as it is loaded, which a plain import would do before any statement.
process.env.ORT_DISABLE_TELEMETRY ??= "1";
const { default: ort } = await import("onnxruntime-node");

const [model, table] = process.argv.slice(2);
try {
  const card = JSON.parse(readFileSync(`${model}.json`, "utf8"));
  const session = await ort.InferenceSession.create(model, { logSeverityLevel: 3 });
  const answers = await score(ort, session, card, parseCsv(Papa, readFileSync(table, "utf8")));
  for (const answer of answers) console.log(JSON.stringify(answer));
} catch (error) {
  console.error(error.message);
  process.exitCode = 2;
}
