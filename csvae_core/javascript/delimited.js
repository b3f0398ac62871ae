// Splitting CSV and its relatives into cells: csvae_core/tables/delimited.py.
//
// JavaScript's CSV libraries differ from Python's strict reader on stray quotes and on spaces
// around them, so the few rules are written out here.

import { InputError, quoted } from "./errors.js";
import { trim } from "./text.js";

// The first wins a tie: cells often hold commas and bars, and seldom tabs.
const SEPARATORS = ["\t", ";", ",", "|"];
export const HEAD_ROWS = 100;

/** The separator, and each row's trimmed cells. A blank line is a row only in a single column. */
export function splitText(text) {
  const shapes = SEPARATORS.map((separator) => shapeOf(text, separator));
  const { separator, width } = shapes.reduce(
    (best, shape) => (shape.lines > best.lines ? shape : best),
    {
      separator: ",",
      width: 1,
      lines: 0,
    },
  );
  const rows = [];
  for (const record of records(text, separator)) {
    if (!record.isSound || swallowsOthers(record, separator, width)) {
      throw new InputError(
        `Line ${record.number} opens a quote that does not close where its cell ends: ${quoted(record.lines[0])}. ` +
          'Close the quote, or write it as "" inside a quoted cell.',
      );
    }
    if (width === 1 || /[^ ]/.test(record.lines[0])) rows.push(record.cells.map(trim));
  }
  return { separator, rows };
}

/** Each row's cells, its lines, the number of the first, and whether its quotes are in order. */
function* records(text, separator) {
  const quotedCell = ` *"([^"]*(?:""[^"]*)*)"(?:(?<!"") +)?`;
  const cell = new RegExp(`(?:${quotedCell}|(?! *")([^\n${separator}]*))([\n${separator}]|$)`, "y");
  let [start, number] = [0, 1];
  while (start < text.length) {
    const lineEnd = text.indexOf("\n", start);
    const line = text.slice(start, lineEnd < 0 ? text.length : lineEnd);
    const cells = line.includes('"') ? quotedCells(text, start, cell, separator) : undefined;
    const end = cells ? cell.lastIndex : start + line.length + 1;
    const lines = cells ? text.slice(start, end).replace(/\n$/, "").split("\n") : [line];
    yield { cells: cells ?? line.split(separator), lines, number, isSound: cells !== null };
    [start, number] = [end, number + lines.length];
  }
}

/** The cells of the row that begins at `start`; null if a quote is out of place. */
function quotedCells(text, start, cell, separator) {
  const cells = [];
  cell.lastIndex = start;
  for (let found = cell.exec(text); found; found = cell.exec(text)) {
    const [, inQuotes, bare, end] = found;
    cells.push(bare ?? inQuotes.replaceAll('""', '"'));
    if (end !== separator) return cells;
  }
  return null;
}

/** Whether two stray quotes join what would otherwise be whole rows, or a TSV line's cells. */
function swallowsOthers({ cells, lines }, separator, width) {
  const isWhole = (line) => line.split(separator).length === width;
  if (separator === "\t" && cells.length < width && isWhole(lines[0])) return true;
  if (lines.length === 1 || width === 1) return false;
  const filled = lines.filter(trim);
  const mayBeAddress =
    filled.length === 2 && separator !== "\t" && filled.join("\n").includes(`${separator} `);
  return filled.length > 1 && !mayBeAddress && filled.every(isWhole);
}

/** How many of the first lines a separator splits alike, titles apart, and into how many cells. */
function shapeOf(text, separator) {
  const head = [];
  for (const record of records(text, separator)) {
    if (record.lines.some(trim) && head.push(record) === HEAD_ROWS) break;
  }
  const widths = head.map((record) => record.cells.length);
  const count = (width, among = widths) => among.filter((own) => own === width).length;
  const width = widths
    .filter((own) => own > 1)
    .reduce((best, own) => (count(own) > count(best) ? own : best), 0);
  const start = Math.max(
    0,
    widths.findIndex((own, place) => own === width && widths[place + 1] === width),
  );
  // A separator that splits few lines is punctuation in a table of one column.
  const isPunctuation = count(1, widths.slice(start)) > (widths.length - start) / 2;
  const alike = isPunctuation
    ? []
    : head.slice(start).filter((record) => record.cells.length === width);
  return { separator, width, lines: alike.flatMap((record) => record.lines).filter(trim).length };
}
