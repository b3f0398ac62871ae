// The columns that a model expects, and their numbers in a table: csvae_core/schema.py.

import { readDates } from "./dates.js";
import { InputError, listing, quoted } from "./errors.js";
import { Numbers, readBooleans, readDurations } from "./numbers.js";
import { findNames } from "./text.js";

const READERS = { boolean: readBooleans, date: readDates, duration: readDurations };
const NUMERIC_KINDS = ["number", ...Object.keys(READERS)];
const CATEGORICAL_KINDS = ["category", "code", "text"];

export class Schema {
  constructor({ columns, named }) {
    this.columns = columns;
    this.named = named;
    this.numeric = columns.filter(({ kind }) => NUMERIC_KINDS.includes(kind));
    this.categorical = columns.filter(({ kind }) => CATEGORICAL_KINDS.includes(kind));
    this.used = [...this.numeric, ...this.categorical];
    const custom = columns.find(
      ({ kind }) => ![...NUMERIC_KINDS, ...CATEGORICAL_KINDS, "ignore"].includes(kind),
    );
    if (custom)
      throw new InputError(
        `Column ${quoted(custom.name)} is of the kind ${quoted(custom.kind)}, which only Python can read.`,
      );
  }

  /** Where each used column stands in a table: by name, or by position if training had no names. */
  locate(table) {
    if (this.named) return table.find(this.used.map(({ name }) => name));
    if (table.names.length === this.columns.length)
      return this.used.map((column) => this.columns.indexOf(column));
    throw new InputError(
      `The table has ${table.names.length} columns and the model was trained on ${this.columns.length}, ` +
        `which are matched by position: ${listing(this.columns.map(({ name }) => name))}.`,
    );
  }

  /** Each numeric column's values, with NaN for blank. `places` are those of `locate`. */
  numbers(table, places) {
    const cells = this.numeric.map((_, index) => table.spellings(places[index]));
    const numbers = this.numeric.map(({ kind }, index) =>
      kind === "number" ? new Numbers(cells[index]) : null,
    );
    // Columns that training wrote with another decimal mark are no witnesses.
    const witnessesOf = (mark) =>
      numbers.filter(
        (own, index) =>
          own?.marks.length && (!mark || (this.numeric[index].decimal_mark ?? mark) === mark),
      );
    const witnesses = new Map([null, ".", ","].map((mark) => [mark, witnessesOf(mark)]));
    return this.numeric.map(
      (column, index) =>
        numbers[index]?.read(column, witnesses.get(column.decimal_mark ?? null)) ??
        READERS[column.kind](cells[index], column),
    );
  }

  /** The values of the columns that costs name. One that the model reads is read as it does. */
  amounts(table, names) {
    const numbers = table.find(names).map((place) => new Numbers(table.spellings(place)));
    const own = findNames(
      names,
      this.numeric.map(({ name }) => name),
    ).map((place) => this.numeric[place]);
    return own.map((column, index) => {
      const { spellings } = numbers[index];
      const values = column
        ? (READERS[column.kind]?.(spellings, column) ?? numbers[index].read(column, numbers))
        : numbers[index].readUntrained(numbers);
      const row = values.findIndex((value) => !Number.isFinite(value));
      if (row >= 0)
        spellings.refuse(
          spellings.indices[row],
          "which is no cost. A column that a cost names needs a number in every row.",
        );
      return values;
    });
  }
}
