// The panel that scores a file. The worker keeps its rows, and sends a page of them at a time.

import { asText } from "../text.js";
import { byId, element, list, say, table } from "./elements.js";
import { answerView, chanceOf } from "./why.js";
import { amount, count, named, oddColumns, percent, problemOf } from "./words.js";

const PAGE_ROWS = 50;
const MOST_CLASSES = 4; // With more, the table has only the likeliest.
const MOST_IDS = 2; // Of the columns that the model does not read, these stand before the decision.
const MOST_COLUMNS = 40; // A row's "Why" has them all.
const MOST_NOTES = 6;

export class FilePanel {
  #model;
  #ask;
  #scored; // What the worker said of the file on show.
  #request = 0; // A reply to any but the latest is dropped.

  constructor(model, ask) {
    [this.#model, this.#ask] = [model, ask];
    byId("choose").onclick = () => byId("file").click();
    byId("file").onchange = ({ target }) => {
      this.open([...target.files]);
      target.value = ""; // Or choosing the same name again would do nothing.
    };
    for (const id of ["filter", "order", "search"]) byId(id).oninput = () => this.#show(1);
    byId("page").onchange = () => this.#show(byId("page").valueAsNumber);
    byId("previous").onclick = () => this.#show(byId("page").valueAsNumber - 1);
    byId("next").onclick = () => this.#show(byId("page").valueAsNumber + 1);
    byId("save").onclick = () =>
      this.#save().catch((error) => say(byId("file-status"), error.message, true));
  }

  async open([file, ...others]) {
    if (!file) return;
    const request = ++this.#request;
    byId("why").close();
    byId("results").hidden = true;
    byId("rows").replaceChildren();
    byId("progress").removeAttribute("value");
    byId("progress").hidden = false;
    say(byId("file-status"), `Scoring ${file.name}…`);
    const onProgress = (share) => request === this.#request && (byId("progress").value = share);
    const reply = others.length
      ? Promise.reject(new Error("Give one file at a time."))
      : this.#ask("scoreFile", file, onProgress);
    const { scored, error } = await reply.then(
      (scored) => ({ scored }),
      (error) => ({ error }),
    );
    if (request !== this.#request) return;
    byId("progress").hidden = true;
    if (error)
      return say(byId("file-status"), `${file.name} was not scored. ${error.message}`, true);
    this.#scored = { ...scored, name: file.name };
    this.#summarise();
    await this.#show(1);
  }

  #summarise() {
    const { name, rows, decisions, oddRows, oddColumns, notes } = this.#scored;
    const given = this.#model.policy.answers
      .map((answer, index) => ({ answer, index, rows: decisions[index] }))
      .filter(({ rows }) => rows);
    const mix = given.map(({ answer, rows }) => `${count(rows)} ${named(answer)}`).join(", ");
    say(byId("file-status"), `Scored ${count(rows, "row")} of ${name}${mix && `: ${mix}`}.`);

    const complaints = oddColumns.map(({ name, problem, rows, example }) => {
      const column = this.#model.columns.find((own) => own.name === name);
      return `In ${count(rows, "row")}${example && `, such as ${named(example)},`} ${name} is ${problemOf(problem, column)}.`;
    });
    const remarks = [...notes, ...complaints];
    byId("notes").replaceChildren(...list(remarks).children);
    byId("remarks").firstElementChild.textContent = `${count(remarks.length, "thing")} to check`;
    // Folded where they would push the rows off the screen.
    const open = remarks.length <= (matchMedia("(max-width: 40rem)").matches ? 1 : MOST_NOTES);
    Object.assign(byId("remarks"), { hidden: !remarks.length, open });

    byId("filter").replaceChildren(
      new Option("All rows", "all"),
      ...given.map(
        ({ answer, index, rows }) => new Option(`${asText(answer)} (${count(rows)})`, index),
      ),
      ...(oddRows ? [new Option(`Unseen or out of range (${count(oddRows)})`, "odd")] : []),
    );
    byId("order").value = "file";
    byId("search").value = "";
  }

  async #show(page) {
    const request = ++this.#request;
    const choices = {
      filter: byId("filter").value,
      order: byId("order").value,
      search: byId("search").value,
    };
    const view = await this.#ask("view", {
      ...choices,
      page: Math.floor(page) || 1,
      size: PAGE_ROWS,
    });
    if (request !== this.#request) return;
    byId("rows").replaceChildren(table(this.#columns(), view.rows));
    Object.assign(byId("page"), { value: view.page, max: view.pages });
    byId("previous").disabled = view.page === 1;
    byId("next").disabled = view.page === view.pages;
    const first = (view.page - 1) * PAGE_ROWS;
    byId("range").textContent = view.total
      ? `${count(first + 1)} to ${count(first + view.rows.length)} of ${count(view.total)}`
      : "No rows";
    byId("results").hidden = false;
  }

  #columns() {
    const { policy } = this.#model;
    const { names, readAs } = this.#scored;
    const own = (place) => ({
      title: names[place],
      cell: ({ answer, cells }) => {
        const isOdd = [...answer.unseen, ...answer.out_of_range].includes(readAs[place]);
        return element("td", { className: isOdd ? "odd" : "", title: cells[place] }, cells[place]);
      },
    });
    const ids = [...names.keys()].filter((place) => !readAs[place]).slice(0, MOST_IDS);
    const others = [...names.keys()].filter((place) => !ids.includes(place)).slice(0, MOST_COLUMNS);
    const decision = ({ answer }) =>
      element(
        "td",
        {
          className:
            answer.decision === policy.answers[policy.usual] ? "decision" : "decision unusual",
        },
        asText(answer.decision),
      );
    const likeliest = ({ answer: { probabilities } }) => {
      const most = Math.max(...probabilities);
      return `${asText(policy.classes[probabilities.indexOf(most)])} ${percent(most)}`;
    };
    const chances = policy.classes.map((name, index) => ({
      title: `Chance of ${asText(name)}`,
      cell: ({ answer }) => chanceOf(answer, index),
      isNumber: true,
    }));
    const toCheck = ({ answer }) => {
      const text = oddColumns(answer, ["unseen", "out_of_range"]);
      return element("td", { className: text && "odd", title: text }, text);
    };
    return [
      { title: "Row", cell: ({ answer }) => String(answer.row), isNumber: true },
      ...ids.map(own),
      { title: "Decision", cell: decision },
      {
        title: "",
        cell: (row) =>
          element(
            "button",
            { onclick: () => this.#explain(row), ariaLabel: `Why, for row ${row.answer.row}` },
            "Why",
          ),
      },
      ...(chances.length > MOST_CLASSES ? [{ title: "Likeliest", cell: likeliest }] : chances),
      { title: "Saving", cell: ({ answer }) => amount(answer.saving), isNumber: true },
      { title: "Rank", cell: ({ answer }) => count(answer.rank), isNumber: true },
      ...(this.#scored.oddRows ? [{ title: "To check", cell: toCheck }] : []),
      ...others.map(own),
    ];
  }

  #explain({ answer, cells }) {
    const { names } = this.#scored;
    const columns = [
      { title: "Column", cell: (place) => names[place] },
      { title: "Value", cell: (place) => cells[place] },
    ];
    const view = answerView(this.#model, answer, { title: `Row ${answer.row}` });
    view.push(element("div", { className: "cells" }, table(columns, [...names.keys()])));
    byId("why").lastElementChild.replaceChildren(...view);
    byId("why").showModal();
  }

  async #save() {
    const download = `${this.#scored.name.replace(/(\.[a-z]+)?(\.gz)?$/i, "")}-scored.csv`;
    const href = URL.createObjectURL(await this.#ask("csv"));
    element("a", { href, download }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
}
