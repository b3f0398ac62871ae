// The page's behaviour. Names and values reach the page only as text nodes, never as markup.

import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";
import { parseCsv, score } from "./scoring.js";

const MODEL = "model.onnx";
const ROWS_SHOWN = 200;
const CHOICES_SHOWN = 1000; // A column of codes can have a million.
const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function say(message, isError = false) {
  Object.assign(byId("status"), { textContent: message, className: isError ? "error" : "" });
}

function field(name, index, hint, choices = []) {
  const input = element("input", { placeholder: hint, autocomplete: "off" });
  const options = choices.map((value) => element("option", { value }));
  input.setAttribute("list", `choices-${index}`);
  const list = element("datalist", { id: `choices-${index}` }, ...options);
  return element("label", {}, element("span", {}, name), input, list);
}

function buildForm(card) {
  const hints = { date: "2024-01-31", boolean: "true or false" };
  const brief = (value) => Number(value.toPrecision(4));
  const numeric = card.numeric.map((name, k) => [name, hints[card.kinds[k]] ?? card.ranges[k].map(brief).join(" to ")]);
  const text = card.categorical.map((name, k) => [name, card.categories[k][0] ?? "", card.categories[k].slice(0, CHOICES_SHOWN)]);
  byId("fields").append(...[...numeric, ...text].map(([name, ...rest], k) => field(name, k, ...rest)));
}

function show(card, answers) {
  const line = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const each = (label) => card.classes.map((name) => `${label} ${name}`);
  const header = ["row", "decision", ...each("chance of"), ...each("cost of answering"), "blank", "unseen", "out of range"];
  const rows = answers.slice(0, ROWS_SHOWN).map((answer, k) => {
    const chances = answer.probabilities.map((share) => element("data", { value: share }, `${(100 * share).toFixed(1)}%`));
    const costs = answer.expected_costs.map((cost) => Number(cost.toPrecision(3)));
    const cells = [k + 1, answer.decision, ...chances, ...costs, answer.blank, answer.unseen, answer.out_of_range];
    return line("td", cells);
  });
  byId("results").replaceChildren(element("table", {}, line("th", header), ...rows));
  const mix = card.classes.map((name) => `${answers.filter((a) => a.decision === name).length} ${name}`);
  const cut = answers.length > ROWS_SHOWN ? ` The first ${ROWS_SHOWN} are shown.` : "";
  say(`Scored ${answers.length}: ${mix.join(", ")}.${cut}`);
}

async function start() {
  const response = await fetch(`${MODEL}.json`);
  if (!response.ok) throw new Error(`Put ${MODEL} and ${MODEL}.json beside this page.`);
  const card = await response.json();
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(MODEL, { logSeverityLevel: 3 });

  async function answer(readTable) {
    try {
      show(card, await score(ort, session, card, await readTable()));
    } catch (error) {
      byId("results").replaceChildren();
      say(error.message, true);
    }
  }
  const answerFile = (file) => file && answer(async () => parseCsv(Papa, await file.text()));

  buildForm(card);
  byId("form").onsubmit = (event) => {
    event.preventDefault();
    const row = Array.from(byId("fields").querySelectorAll("input"), (input) => input.value);
    answer(() => ({ header: [...card.numeric, ...card.categorical], rows: [row] }));
  };
  byId("file").onchange = (event) => answerFile(event.target.files[0]);
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    answerFile(event.dataTransfer.files[0]);
  };
  for (const control of document.querySelectorAll(":disabled")) control.disabled = false;
  say("Ready.");
}

start().catch((error) => say(error.message, true));
