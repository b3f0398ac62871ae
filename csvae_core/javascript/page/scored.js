// A file's rows and answers: their summary, a page of them, and all of them as CSV.

import { toCsv } from "../index.js";
import { oddColumns } from "./words.js";

const BYTE_ORDER_MARK = "\ufeff"; // Without it, Excel garbles accents.
const MANY_BLANKS = 0.2; // Of the rows that training had filled, as in csvae_core/columns/drift.py.
const FEWEST_JUDGED = 10;

function isOdd(answer) {
  return answer.unseen.length + answer.out_of_range.length > 0;
}

export class ScoredFile {
  constructor(scorer, table, answers) {
    Object.assign(this, { scorer, table, answers });
  }

  summary() {
    const { scorer, table, answers } = this;
    const places = scorer.schema.locate(table);
    const readAs = table.names.map(() => null);
    scorer.schema.used.forEach(({ name }, index) => (readAs[places[index]] = name));
    return {
      rows: table.length,
      names: table.names,
      readAs,
      notes: table.notes,
      decisions: scorer.policy.answers.map(
        (name) => answers.filter(({ decision }) => decision === name).length,
      ),
      oddRows: answers.filter(isOdd).length,
      oddColumns: this.#oddColumns(readAs),
    };
  }

  /** The commonest first. Blanks count only where training had far fewer. */
  #oddColumns(readAs) {
    const { scorer, table, answers } = this;
    const found = ["unseen", "out_of_range", "blank"].flatMap((problem) => {
      const byName = new Map();
      answers.forEach((answer, index) => {
        for (const name of answer[problem]) {
          if (!byName.has(name)) {
            const example =
              problem === "blank" ? "" : table.columns[readAs.indexOf(name)][index].slice(0, 60);
            byName.set(name, { name, problem, example, rows: 0 });
          }
          byName.get(name).rows++;
        }
      });
      return [...byName.values()];
    });
    const usual = new Map(scorer.schema.used.map(({ name, blank_rate = 1 }) => [name, blank_rate]));
    const areMany = ({ name, rows }) =>
      table.length >= FEWEST_JUDGED &&
      rows / table.length > usual.get(name) + MANY_BLANKS * (1 - usual.get(name));
    return found
      .filter((own) => own.problem !== "blank" || areMany(own))
      .sort((one, other) => other.rows - one.rows);
  }

  /** `filter` is "all", "odd" or an index into the answers; `order` is "file" or "rank". */
  view({ filter, order, search, page, size }) {
    const { scorer, table, answers } = this;
    const sought = search.trim().toLowerCase();
    const passes =
      { all: () => true, odd: isOdd }[filter] ??
      (({ decision }) => decision === scorer.policy.answers[filter]);
    const matches = (index) =>
      !sought || table.columns.some((cells) => cells[index].toLowerCase().includes(sought));
    const indices = [...answers.keys()].filter((index) => passes(answers[index]) && matches(index));
    if (order === "rank") indices.sort((one, other) => answers[one].rank - answers[other].rank);
    const pages = Math.max(1, Math.ceil(indices.length / size));
    const shown = Math.min(Math.max(1, page), pages);
    const rows = indices
      .slice((shown - 1) * size, shown * size)
      .map((index) => ({
        answer: answers[index],
        cells: table.columns.map((cells) => cells[index]),
      }));
    return { rows, page: shown, pages, total: indices.length };
  }

  csv() {
    const text = toCsv(this.scorer, this.table, this.answers, {
      keep: this.table.names,
      extra: { to_check: (answer) => oddColumns(answer) },
    });
    return new Blob([BYTE_ORDER_MARK, text], { type: "text/csv" });
  }
}
