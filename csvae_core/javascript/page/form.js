// The panel that decides one typed row.

import { findNames } from "../text.js";
import { byId, element } from "./elements.js";
import { answerView } from "./why.js";
import { rangeOf } from "./words.js";

export function startForm(model, ask) {
  const places = findNames(
    model.policy.columns,
    model.columns.map(({ name }) => name),
  );
  const onlyCosts = model.policy.columns
    .filter((_, index) => places[index] < 0)
    .map((name) => ({ name, kind: "cost" }));
  const columns = [...model.columns, ...onlyCosts];
  byId("fields").append(...columns.map(field));

  let edition = 0; // An answer is shown only while the fields are as they were when it was asked for.
  byId("form").oninput = byId("form").onreset = () => {
    edition++;
    byId("answer").replaceChildren();
  };
  byId("form").onsubmit = async (event) => {
    event.preventDefault();
    const asked = edition;
    const inputs = byId("fields").querySelectorAll("input");
    const record = Object.fromEntries(
      columns.map(({ name }, place) => [name, inputs[place].value]),
    );
    const view = await ask("scoreRow", record).then(
      (answer) => answerView(model, answer, { title: "Decision", isAlone: true }),
      (error) => [element("p", { className: "error" }, error.message)],
    );
    if (asked !== edition) return;
    byId("answer").replaceChildren(...view);
    byId("answer").scrollIntoView({ block: "nearest" });
  };
}

function field(column, place) {
  const choices = column.kind === "boolean" ? ["yes", "no"] : (column.categories ?? []);
  const input = element("input", { placeholder: hintOf(column) });
  input.setAttribute("list", `choices-${place}`);
  const options = element(
    "datalist",
    { id: `choices-${place}` },
    ...choices.map((value) => element("option", { value })),
  );
  return element("label", {}, element("span", {}, column.name), input, options);
}

function hintOf(column) {
  const hints = {
    boolean: "yes or no",
    date: "2024-01-31",
    duration: "2 days 01:30:00",
    text: "free text",
    cost: "a number",
  };
  if (column.kind === "number") return rangeOf(column).replaceAll(".", column.decimal_mark ?? ".");
  return hints[column.kind] ?? column.categories.slice(0, 3).join(", ");
}
