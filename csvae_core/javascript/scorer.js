// Scoring raw rows with an exported ONNX file: csvae_core/scorer.py.

import { METADATA_KEY, readCard } from "./card.js";
import { InputError, listing } from "./errors.js";
import { Network } from "./network.js";
import { OnnxFile } from "./onnx.js";
import { Policy } from "./policy.js";
import { Schema } from "./schema.js";
import { Table } from "./table.js";

const PIECE_ROWS = 512; // Their activations stay in a core's cache.

/**
 * @typedef {object} Answer
 * @property {number} row its number, from 1 below the header.
 * @property {string | number | boolean} decision one of `scorer.policy.answers`.
 * @property {number[]} probabilities of `scorer.classes`, corrected for any prevalence.
 * @property {number[][]} costs the row's own, [true][answer].
 * @property {number[]} expected_costs of each answer.
 * @property {number} saving against the usual answer.
 * @property {number} rank from 1, in its group.
 * @property {string[]} blank the names of its blank columns; `unseen` and `out_of_range` likewise.
 */

export class Scorer {
  #network;

  /**
   * @param {object} ort onnxruntime-node or onnxruntime-web.
   * @param {Uint8Array | ArrayBuffer} bytes an ONNX file that any release of keras-csvae wrote.
   */
  static async open(ort, bytes) {
    if (!(bytes instanceof Uint8Array || bytes instanceof ArrayBuffer)) {
      throw new InputError(
        "Scorer.open takes onnxruntime and the bytes of an ONNX file, not its name.",
      );
    }
    const scorer = new Scorer();
    let file, card;
    try {
      file = new OnnxFile(new Uint8Array(bytes));
      card = readCard(file.metadata.get(METADATA_KEY));
      Object.assign(scorer, {
        classes: card.classes,
        labels: card.labels,
        schema: new Schema(card.schema),
        policy: new Policy(card),
      });
    } catch (cause) {
      if (cause instanceof InputError) throw cause;
      throw new InputError("The model is damaged, or is not an ONNX file from keras-csvae.", {
        cause,
      });
    }
    scorer.#network = await Network.open(ort, file, card, scorer.schema);
    return scorer;
  }

  /**
   * @param {Table | object[]} rows a table, or what `Table.of` takes.
   * @param {object} options
   * @param {number[][]} options.costs [true][answer], in place of the model's.
   * @param {boolean} options.capacity false decides each row by itself, whatever the capacity.
   * @param {(done: number) => any} options.onProgress is awaited after each few hundred rows.
   * @returns {Promise<Answer[]>}
   */
  async score(rows, { costs, capacity = true, onProgress } = {}) {
    if (Array.isArray(rows) && !rows.length) return [];
    const { policy } = this;
    const table = rows instanceof Table ? rows : Table.of(rows);
    if (costs) this.#checkCosts(costs);
    const encoded = this.#network.encode(table);
    const amounts = costs ? [] : this.schema.amounts(table, policy.columns);
    const groups = capacity ? policy.groupsOf(table) : [[...table.numbers.keys()]];

    const answers = [];
    while (answers.length < table.length) {
      const count = Math.min(PIECE_ROWS, table.length - answers.length);
      for (const { probabilities: own, ...odd } of await this.#network.run(
        encoded,
        answers.length,
        count,
      )) {
        const index = answers.length;
        const probabilities = policy.corrected(own);
        const rowCosts = costs ?? policy.costsAt(amounts.map((values) => values[index]));
        const expected = policy.expectedCosts(probabilities, rowCosts);
        answers.push({
          row: table.numbers[index],
          probabilities,
          costs: rowCosts,
          expected_costs: expected,
          ...odd,
        });
      }
      await onProgress?.(answers.length);
    }
    for (const group of groups) {
      const decided = policy.decide(
        group.map((index) => answers[index].expected_costs),
        capacity,
      );
      group.forEach((index, place) => Object.assign(answers[index], decided[place]));
    }
    return answers;
  }

  #checkCosts(costs) {
    const { classes, answers } = this.policy;
    const isRow = (row) =>
      Array.isArray(row) && row.length === answers.length && row.every(Number.isFinite);
    if (Array.isArray(costs) && costs.length === classes.length && costs.every(isRow)) return;
    throw new InputError(
      `costs needs a row for each of ${listing(classes)}, with a number for each of ${listing(answers)}.`,
    );
  }

  /** Free the runtime's memory. */
  release() {
    return this.#network.release();
  }
}
