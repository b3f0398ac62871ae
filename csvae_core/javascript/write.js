// Writing answers as `keras-csvae predict` does: csvae_core/tables/write.py. Text stays text.

import { asText, trim } from "./text.js";

const FLOAT32_DIGITS = [6, 7, 8, 9];

/**
 * The columns in `keep`, `decision`, a `p_CLASS` for each class, `saving` and `rank`.
 * The nth line answers row n, so a row that was left out gives an empty one.
 *
 * @param {object} options
 * @param {string[]} options.keep columns of the table.
 * @param {Object<string, (answer: object, index: number) => string>} options.extra more, by name.
 */
export function toCsv(scorer, table, answers, { keep = [], extra = {} } = {}) {
  const kept = table.find(keep);
  const header = [
    ...kept.map((place) => table.names[place]),
    "decision",
    ...scorer.labels.map((label) => `p_${label}`),
  ];
  header.push("saving", "rank", ...Object.keys(extra));
  const lines = new Array(1 + (answers.at(-1)?.row ?? 0)).fill(",".repeat(header.length - 1));
  lines[0] = header.map(cellOf).join(",");
  answers.forEach((answer, index) => {
    const cells = [
      ...kept.map((place) => table.columns[place][index]),
      answer.decision,
      ...[...answer.probabilities, answer.saving].map(shortest),
      answer.rank,
      ...Object.values(extra).map((spell) => spell(answer, index)),
    ];
    lines[answer.row] = cells.map(cellOf).join(",");
  });
  return `${lines.join("\n")}\n`;
}

/** With no more digits than tell one float32 from another. */
function shortest(value) {
  const single = Math.fround(value);
  const digits = FLOAT32_DIGITS.find((count) => Math.fround(single.toPrecision(count)) === single);
  return Number(single.toPrecision(digits));
}

function cellOf(value) {
  if (typeof value === "number") return String(value);
  const text = defused(asText(value));
  // A spreadsheet may also split at a semicolon or a tab, and run what follows.
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** Put an apostrophe before text that a spreadsheet would run as a formula. */
function defused(text) {
  const isRisky = /^[=+\-@]/.test(trim(text)) || /^[\t\r]/.test(text);
  const isHarmless = /^[+-](\d+\.?\d*|\.\d+)?$/.test(text);
  return isRisky && !isHarmless ? `'${text}` : text;
}
