// Finding the table in rows of text: csvae_core/tables/layout.py, less its guesses.

import { HEAD_ROWS } from "./delimited.js";
import { InputError, listing, quoted } from "./errors.js";

const NUMBER = /^[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?$/i;
const TOTAL = /^((grand )?totals?|sum):?$/i;
const WORD = /^\p{L}/u;
const NO_NUMBER = /^(na|n\/a|nan|null|none|inf)$/i;

/** The columns' names and cells, each row's number from 1 below the header, and what was left out. */
export function layOut(grid) {
  const top = headerRow(grid);
  const [header, below] = [grid[top], grid.slice(top + 1)];
  const { names, places } = namedColumns(header, below);
  const [rows, numbers, leftOut] = [[], [], new Map()];
  const leaveOut = (reason, number) =>
    (leftOut.get(reason) ?? leftOut.set(reason, []).get(reason)).push(number);
  // One name, or names that are numbers, may be values.
  const mayRepeat = names.length > 1 && !names.every((name) => NUMBER.test(name));

  below.forEach((row, index) => {
    if (!row.some(Boolean)) return leaveOut("empty", index + 1);
    if (index === 0 && isRule(row)) return leaveOut("a rule under the header", 1);
    if (mayRepeat && places.every((place, column) => row[place] === names[column])) {
      return leaveOut("the header again", index + 1);
    }
    rows.push(row);
    numbers.push(index + 1);
  });

  const columns = places.map((place) => rows.map((row) => row[place] ?? ""));
  checkHeader(names, columns);
  checkLengths(rows, numbers, names, places);
  if (endsInTotals(names, columns)) {
    for (const cells of columns) cells.pop();
    leaveOut("totals", numbers.pop());
  }
  const titles = grid.slice(0, top).flat().filter(Boolean);
  const parts = titles.length ? [`the text above the header (${listing(titles)})`] : [];
  for (const [reason, own] of leftOut)
    parts.push(`row${own.length > 1 ? "s" : ""} ${listing(own)} (${reason})`);
  return { names, columns, numbers, notes: parts.length ? [`Left out ${parts.join("; ")}.`] : [] };
}

/** The first row that fills most columns; a title fills only a cell or two. */
function headerRow(grid) {
  const start = grid.findIndex((row) => row.some(Boolean));
  if (start < 0) throw new InputError("The file is empty.");
  const head = grid.slice(start, start + HEAD_ROWS);
  const widths = head.map((row) => row.filter(Boolean).length);
  const half = Math.max(...widths) / 2;
  const top =
    start + widths.findIndex((width, place) => width > half || (width === half && !head[place][0]));
  if (grid[top][0].startsWith("#")) {
    throw new InputError(
      `The line that begins ${quoted(grid[top][0])} may be a comment or the header. Remove the line, or its #.`,
    );
  }
  return top;
}

function namedColumns(header, below) {
  // The corner above row names is often empty.
  const corner = header[0] || (below.some((row) => row[0]) ? "Unnamed" : "");
  const all = [corner, ...header.slice(1)];
  const [names, seen] = [all.filter(Boolean), new Set()];
  for (const name of names) {
    if (seen.has(name))
      throw new InputError(`The file has two columns named ${quoted(name)}. Rename one.`);
    seen.add(name);
  }
  return { names, places: [...all.keys()].filter((place) => all[place]) };
}

/** Single dashes are how many people write a blank, so they make a row of data. */
function isRule(row) {
  return /^-+$/.test(row.join("")) && row.some((cell) => cell.length > 1);
}

function checkLengths(rows, numbers, names, places) {
  const isNamed = new Set(places);
  const index = rows.findIndex(
    (row) => row.length <= places.at(-1) || row.some((cell, place) => cell && !isNamed.has(place)),
  );
  if (index < 0) return;
  const lacking = names[places.findIndex((place) => place >= rows[index].length)];
  const fault = lacking ? `ends before column ${quoted(lacking)}` : "has a value under no name";
  throw new InputError(
    `Row ${numbers[index]} ${fault}. Each row needs one cell for each of the columns ${listing(names)}.`,
  );
}

/** Refuse a header that may be a row of data. */
function checkHeader(names, columns) {
  const heads = columns.map((cells) => cells.slice(0, HEAD_ROWS).filter(Boolean));
  const outline = (text) => text.replace(/\d+/g, "0");
  const isWordOverNumbers = (name, column) =>
    WORD.test(name) &&
    !NO_NUMBER.test(name) &&
    heads[column].length &&
    heads[column].every((cell) => NUMBER.test(cell));
  const isLikeItsCells = (name, column) =>
    NUMBER.test(name) ||
    columns[column].includes(name) ||
    heads[column].map(outline).includes(outline(name));
  const countsColumns = names.length > 2 && names.every((name, column) => name === String(column));
  if (countsColumns || names.some(isWordOverNumbers) || !names.some(isLikeItsCells)) return;
  throw new InputError(
    `The file may have no header: it begins ${listing(names)}. Its first row must name the columns, in words.`,
  );
}

/** Whether the last row holds sums under a word such as "Total", which no other row has. */
function endsInTotals(names, columns) {
  const [word = "", ...others] = columns.map((cells) => cells.at(-1));
  if (!others.length || !TOTAL.test(word) || others.some((cell) => WORD.test(cell))) return false;
  const isAName = names.some((name) => name.toLowerCase() === word.toLowerCase());
  return !isAName && columns[0].filter((cell) => TOTAL.test(cell)).length === 1;
}
