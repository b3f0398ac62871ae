// A table of raw cells, from a file or from records.

import { splitText } from "./delimited.js";
import { InputError, listing, quoted } from "./errors.js";
import { layOut } from "./layout.js";
import { textOf } from "./source.js";
import { asText, findNames, trim } from "./text.js";

export class Table {
  /**
   * @param {object} parts
   * @param {string[]} parts.names
   * @param {(string | number)[][]} parts.columns each column's cells. Text is trimmed, and "" is blank.
   * @param {number[]} parts.numbers each row's number, from 1 below the header.
   * @param {?string} parts.separator that of its file, which is evidence of how numbers are written.
   * @param {string[]} parts.notes what was guessed or left out, for the user.
   */
  constructor({ names, columns, numbers, separator = null, notes = [] }) {
    Object.assign(this, { names, columns, numbers, separator, notes });
  }

  /**
   * Read a CSV or TSV file, which may be gzipped.
   * @param {Uint8Array | ArrayBuffer | Blob | string} content its bytes, or its text.
   */
  static async read(content) {
    const { text, notes } = await textOf(content);
    const { separator, rows } = splitText(text);
    const found = layOut(rows);
    return new Table({ ...found, separator, notes: [...notes, ...found.notes] });
  }

  /** @param {object[]} records cells by column: text, numbers, booleans, Dates, or null for blank. */
  static of(records) {
    if (
      !Array.isArray(records) ||
      !records.every((record) => record && typeof record === "object")
    ) {
      throw new InputError(
        "Rows must be a Table, or an array with an object for each row. Read a file with Table.read.",
      );
    }
    const names = [...new Set(records.flatMap(Object.keys))];
    const columns = names.map((name) =>
      records.map((record) => cellOf(Object.hasOwn(record, name) ? record[name] : null)),
    );
    return new Table({ names, columns, numbers: records.map((_, index) => index + 1) });
  }

  get length() {
    return this.numbers.length;
  }

  /** The position of each named column, or an error that shows the difference. */
  find(wanted) {
    const places = findNames(wanted, this.names);
    const missing = wanted.filter((_, index) => places[index] < 0);
    if (!missing.length) return places;
    const others = this.names.filter((_, place) => !places.includes(place));
    throw new InputError(
      `The table has no column ${listing(missing)}.${others.length ? ` Its other columns are ${listing(others)}.` : ""}`,
    );
  }

  /** A column, to be read one distinct cell at a time. */
  spellings(place) {
    return new Spellings(this, place);
  }
}

function cellOf(value) {
  if (value === null || value === undefined || Number.isNaN(value)) return "";
  if (value instanceof Date) return value.toJSON() ?? "";
  if (typeof value === "object") return JSON.stringify(value);
  return typeof value === "number" ? value : trim(asText(value));
}

/** A column's distinct cells in the order of their first rows, and each row's index into them. */
class Spellings {
  constructor(table, place) {
    const seen = new Map();
    this.indices = Int32Array.from(
      table.columns[place],
      (cell) => seen.get(cell) ?? seen.set(cell, seen.size).size - 1,
    );
    this.cells = [...seen.keys()];
    this.name = table.names[place];
    this.separator = table.separator;
    this.numbers = table.numbers;
  }

  get texts() {
    return this.cells.map(String);
  }

  /** Give each row the value of its cell. */
  spread(values) {
    return Float64Array.from(this.indices, (index) => values[index]);
  }

  /** Name the first row that has the distinct cell with this index. */
  refuse(index, complaint) {
    const row = this.numbers[this.indices.indexOf(index)];
    throw new InputError(
      `Column ${quoted(this.name)}, row ${row}, holds ${quoted(this.cells[index])}, ${complaint}`,
    );
  }
}
