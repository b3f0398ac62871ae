// Reading numbers, booleans and durations: csvae_core/tables/parse.py. A blank is NaN.

import { HEAD_ROWS } from "./delimited.js";
import { fold, isBlank, trim } from "./text.js";

const OTHER = { ".": ",", ",": "." };
const NUMBER = {
  ".": /^[+-]?(?:(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?$/,
  ",": /^[+-]?(?:(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d*)?|,\d+)(?:e[+-]?\d+)?$/,
};
const INFINITY = /^([+-]?)inf(?:inity)?$/;
const DECORATION = /[$€£¥]|(?<=\d)[ '’](?=\d{3}(?!\d))/g;
const TRUTH = new Map([
  ...["true", "t", "yes", "y", "1"].map((word) => [word, 1]),
  ...["false", "f", "no", "n", "0"].map((word) => [word, 0]),
]);
// As pandas writes it. Its clock counts forwards from a negative day only after a plus sign.
const DURATION =
  /^(?:(\d{1,5}|-[1-9]\d{0,4}(?= days?(?:$| \+))) days?(?:$|,? \+?(?=\d)))?(?:(\d\d?):([0-5]\d):([0-5]\d(?:\.\d{1,9})?))?$/;
const IN_DOUBT =
  "whose separator may mark either decimals or thousands. Write numbers as in training, with no thousands separator.";

/** A cell's value with a decimal point, and with a decimal comma; undefined where it has none. */
function readingsOf(cell) {
  if (typeof cell === "number" || isBlank(cell))
    return alike(typeof cell === "number" ? cell : NaN);
  let text = trim(
    cell.normalize("NFKC").toLowerCase().replaceAll("−", "-").replace(DECORATION, ""),
  );
  if (text.startsWith("(") && text.endsWith(")")) text = `-${text.slice(1, -1)}`;
  const isPercentage = text.endsWith("%");
  if (isPercentage) text = trim(text.slice(0, -1));
  if (INFINITY.test(text)) return alike(text.startsWith("-") ? -Infinity : Infinity);
  const valueBy = (mark) => {
    if (!NUMBER[mark].test(text)) return undefined;
    const value = Number(text.replaceAll(OTHER[mark], "").replace(",", "."));
    return isPercentage ? hundredth(value) : value;
  };
  return { ".": valueBy("."), ",": valueBy(",") };
}

function alike(value) {
  return { ".": value, ",": value };
}

/** Dividing would make 0.7% differ from 0.007 in its last digit. */
function hundredth(value) {
  const [digits, exponent] = value.toExponential().split("e");
  return Number.isFinite(value) ? Number(`${digits}e${exponent - 2}`) : value;
}

/** The decimal mark that a cell shows beyond doubt: "1,5" does, and "1,500" does not. */
function markShown(readings) {
  const marks = Object.keys(OTHER).filter((mark) => readings[mark] !== undefined);
  return marks.length === 1 ? marks[0] : undefined;
}

/** A column of numbers, and the decimal marks that it shows. */
export class Numbers {
  constructor(spellings) {
    this.spellings = spellings;
    this.readings = spellings.cells.map(readingsOf);
    this.shown = this.readings.map(markShown);
    this.marks = [...new Set(this.shown)].filter(Boolean);
    this.firstMark = Array.from(
      spellings.indices.subarray(0, HEAD_ROWS),
      (index) => this.shown[index],
    ).find(Boolean);
  }

  /** As a column of the model, with the notation of training and the evidence of other columns. */
  read({ decimal_mark: trained = null, delimiter = null }, witnesses) {
    const { separator } = this.spellings;
    // A file with another separator comes from another program, which may have another mark.
    if (
      trained &&
      (separator === null || separator === delimiter) &&
      this.marks.includes(OTHER[trained])
    ) {
      const complaint = `but the training table has decimal ${trained === "." ? "points" : "commas"}. Write its numbers that way.`;
      this.spellings.refuse(this.shown.indexOf(OTHER[trained]), complaint);
    }
    const evidence = this.marks[0] ?? witnesses.find((other) => other.firstMark)?.firstMark;
    const markFor = (sign) => {
      if (separator === ";" && trained !== "," && (!trained || delimiter !== ";"))
        return sign === "," ? "," : evidence;
      return trained ?? (sign === "." ? "." : separator && evidence);
    };
    return this.#values(markFor, witnesses);
  }

  /** As a column that only the costs name, which no training has settled. */
  readUntrained(witnesses) {
    const usual = this.spellings.separator === ";" ? "," : ".";
    const mark = witnesses.find((other) => other.firstMark)?.firstMark;
    if (this.marks.length > 1 || (mark && this.marks.includes(OTHER[mark]))) {
      const complaint = "but other costs have another decimal mark. Write them all with one.";
      this.spellings.refuse(this.shown.indexOf(OTHER[mark ?? usual]), complaint);
    }
    return this.#values(
      (sign) => (sign === usual || this.marks.includes(usual)) && usual,
      witnesses,
    );
  }

  /** `markFor` settles cells such as 1.200 by their sign, unless any cell shows the other mark. */
  #values(markFor, witnesses) {
    const shown = new Set([this, ...witnesses].flatMap((other) => other.marks));
    const values = this.readings.map((found, index) => {
      if (this.shown[index]) return found[this.shown[index]];
      if (found["."] === undefined)
        this.spellings.refuse(index, "which is not a number. Correct or empty the cell.");
      if (Object.is(found["."], found[","])) return found["."];
      const mark = markFor(this.spellings.cells[index].includes(",") ? "," : ".");
      return mark && !shown.has(OTHER[mark]) ? found[mark] : this.spellings.refuse(index, IN_DOUBT);
    });
    return this.spellings.spread(values);
  }
}

export function readBooleans(spellings) {
  const values = spellings.texts.map((text, index) => {
    if (isBlank(text)) return NaN;
    return (
      TRUTH.get(fold(text)) ??
      spellings.refuse(index, "which is neither true nor false. Correct the cell.")
    );
  });
  return spellings.spread(values);
}

/** Lengths of time in days. A bare number is refused, since it has no unit. */
export function readDurations(spellings) {
  const values = spellings.texts.map((text, index) => {
    if (isBlank(text)) return NaN;
    const found =
      DURATION.exec(text) ??
      spellings.refuse(index, "which is not a duration. Write it as 2 days 01:30:00.");
    const [days, hours, minutes, seconds] = found.slice(1).map((part) => Number(part ?? 0));
    return (((days * 24 + hours) * 60 + minutes) * 60 + seconds) / 86_400;
  });
  return spellings.spread(values);
}
