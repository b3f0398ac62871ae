// How the page spells names, numbers and odd cells.

import { asText } from "../text.js";

const MILLISECONDS_A_DAY = 86_400_000;
const PROBLEMS = { unseen: "unseen", out_of_range: "out of range", blank: "blank" };

export function named(value) {
  return `“${asText(value)}”`;
}

export function count(number, noun = "") {
  return `${number.toLocaleString("en")} ${noun}${noun && number !== 1 ? "s" : ""}`.trim();
}

export function amount(value, digits = 3) {
  const precision =
    Math.abs(value) >= 10 ** digits
      ? { maximumFractionDigits: 0 }
      : { maximumSignificantDigits: digits };
  return (value || 0).toLocaleString("en", precision);
}

/** A chance is never rounded to a certainty. */
export function percent(share) {
  if (share < 0.0005) return "<0.1%";
  return share >= 0.9995 ? ">99.9%" : `${(100 * share).toFixed(1)}%`;
}

/** What training saw of a numeric column, as it may be typed. */
export function rangeOf({ kind, low, high }) {
  const spell = (value) =>
    kind === "date"
      ? new Date(value * MILLISECONDS_A_DAY).toISOString().split("T")[0]
      : Number(value.toPrecision(10));
  return `${spell(low)} to ${spell(high)}${kind === "duration" ? " days" : ""}`;
}

/** Such as "unseen: city; out of range: age". */
export function oddColumns(answer, problems = Object.keys(PROBLEMS)) {
  const found = problems.filter((problem) => answer[problem].length);
  return found.map((problem) => `${PROBLEMS[problem]}: ${answer[problem].join(", ")}`).join("; ");
}

/** What is odd about a column's cell, to follow "is". */
export function problemOf(problem, column) {
  if (problem === "out_of_range") return `out of training's range, ${rangeOf(column)}`;
  if (problem === "blank") return "blank";
  return column.kind === "text"
    ? "unseen: the model knows none of its words"
    : "unseen: too rare in training, or not in it";
}
