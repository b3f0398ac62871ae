// Running a file's network on a table's cells, and seeing which of them are odd.

import { BLANK, coderOf, UNSEEN } from "./categories.js";
import { InputError, listing } from "./errors.js";

const INNER = "keras_csvae/"; // With an input for each column, the graph's own tensors begin so.
const FIRST_WORD = 2;

/** Whatever its inputs, a file is run from the tensors that all files have to its probabilities. */
export class Network {
  #ort;
  #session;
  #schema;
  #numeric;
  #text;
  #coders;
  #offsets;
  #outputs;

  static async open(ort, file, card, schema) {
    const network = new Network(ort, file, card, schema);
    const inputs = [network.#numeric, network.#text].filter(({ width }) => width);
    const model = file.between(inputs, Object.values(network.#outputs));
    try {
      network.#session = await ort.InferenceSession.create(model, { logSeverityLevel: 4 });
    } catch (cause) {
      throw new InputError(`onnxruntime cannot load the model: ${cause.message ?? cause}`, {
        cause,
      });
    }
    return network;
  }

  constructor(ort, file, card, schema) {
    const prefix = card.inputs === "columns" ? INNER : "";
    const tensor = (name, type, width) => ({ name: prefix + name, type, width });
    const codes = tensor("codes", "int32", schema.categorical.length);
    const words = tensor(
      "words",
      "int32",
      schema.categorical.reduce((sum, column) => sum + (column.length ?? 0), 0),
    );
    this.#ort = ort;
    this.#schema = schema;
    this.#numeric = tensor("numeric", card.numeric_dtype, card.numeric.length);
    this.#offsets = schema.numeric.map(({ offset }) => (card.inputs === "centred" ? 0 : offset));
    this.#outputs = {
      probabilities: { name: "probabilities", type: "float32", width: card.classes.length },
    };
    if (card.format_version > 1 && (prefix || file.hasInput("categorical"))) {
      this.#text = tensor("categorical", "string", codes.width);
      if (codes.width) this.#outputs.codes = codes;
      if (words.width) this.#outputs.words = words;
      return;
    }
    const unread = schema.categorical
      .filter(({ kind }) => kind !== "category")
      .map(({ name }) => name);
    if (unread.length) {
      throw new InputError(
        `The file has no strings, and JavaScript needs them for ${listing(unread)}. Export it without text=False or --codes.`,
      );
    }
    this.#text = codes;
    this.#coders = schema.categorical.map(({ categories }) => coderOf(categories));
  }

  /** A table's cells as the network takes them, column by column. */
  encode(table) {
    const { numeric, categorical } = this.#schema;
    const places = this.#schema.locate(table);
    const numbers = this.#schema
      .numbers(table, places)
      .map((values, index) => Float32Array.from(values, (value) => value - numeric[index].offset));
    const texts = categorical.map((_, index) => {
      const place = places[numeric.length + index];
      if (!this.#coders) return table.columns[place].map(String);
      const spellings = table.spellings(place);
      return spellings.spread(spellings.texts.map(this.#coders[index]));
    });
    return { numbers, texts };
  }

  /** For some of the encoded rows: the probabilities, and the names of the odd columns. */
  async run({ numbers, texts }, start, count) {
    const feed = {};
    const add = ({ name, type, width }, cellAt) => {
      const cells = new {
        float32: Float32Array,
        float64: Float64Array,
        int32: Int32Array,
        string: Array,
      }[type](count * width);
      for (let row = 0; row < count; row++) {
        for (let column = 0; column < width; column++)
          cells[row * width + column] = cellAt(start + row, column);
      }
      if (width) feed[name] = new this.#ort.Tensor(type, cells, [count, width]);
    };
    // Columns that only costs name come last, and the network does not read them.
    add(this.#numeric, (row, column) =>
      column < numbers.length ? numbers[column][row] + this.#offsets[column] : 0,
    );
    add(this.#text, (row, column) => texts[column][row]);
    const found = await this.#session.run(feed);
    const rowOf = (tensor, row) =>
      tensor &&
      (found[tensor.name] ?? feed[tensor.name])?.data.subarray(
        row * tensor.width,
        (row + 1) * tensor.width,
      );
    const { probabilities, codes = this.#text, words } = this.#outputs;
    return Array.from({ length: count }, (_, row) => ({
      probabilities: Array.from(rowOf(probabilities, row)),
      ...this.#oddities(
        numbers.map((values) => values[start + row]),
        rowOf(codes, row),
        rowOf(words, row),
      ),
    }));
  }

  #oddities(numbers, codes, words) {
    const odd = { blank: [], unseen: [], out_of_range: [] };
    this.#schema.numeric.forEach(({ name, low, high, offset }, index) => {
      const value = numbers[index];
      if (Number.isNaN(value)) odd.blank.push(name);
      if (value < Math.fround(low - offset) || value > Math.fround(high - offset))
        odd.out_of_range.push(name);
    });
    let at = 0;
    this.#schema.categorical.forEach(({ name, length = 0 }, index) => {
      // Free text is unseen only if none of its words is known.
      const hasKnownWord =
        length > 0 && words.subarray(at, at + length).some((id) => id >= FIRST_WORD);
      if (codes[index] === BLANK) odd.blank.push(name);
      if (codes[index] === UNSEEN && !hasKnownWord) odd.unseen.push(name);
      at += length;
    });
    return odd;
  }

  release() {
    return this.#session.release();
  }
}
