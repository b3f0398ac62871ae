// Starting the page: its worker, its heading and its two panels.

import { byId } from "./elements.js";
import { FilePanel } from "./file.js";
import { startForm } from "./form.js";
import { policyView } from "./why.js";
import { count, named } from "./words.js";

const MOST_NAMED = 6;

export async function start(name) {
  document.title = byId("name").textContent = name;
  const ask = connect(new Worker(new URL("worker.js", import.meta.url), { type: "module" }));
  const model = await ask("open", new URL(encodeURIComponent(name), document.baseURI).href);
  const { answers } = model.policy;
  const choices =
    answers.length > MOST_NAMED
      ? `one of ${answers.length} answers`
      : new Intl.ListFormat("en", { type: "disjunction" }).format(answers.map(named));
  byId("status").textContent =
    `Gives each row ${choices}, from ${count(model.columns.length, "column")}. ` +
    `It runs in this browser, and no row leaves it.${model.fingerprint ? ` The file's SHA-256 begins ${model.fingerprint}.` : ""}`;
  byId("policy").append(...policyView(model));
  startForm(model, ask);
  const files = new FilePanel(model, ask);

  for (const tab of document.querySelectorAll("nav button"))
    tab.onclick = () => showPanel(tab.dataset.shows);
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    showPanel("file-panel");
    files.open([...event.dataTransfer.files]);
  };
  document.querySelector("main").hidden = false;
}

function showPanel(id) {
  for (const tab of document.querySelectorAll("nav button")) {
    tab.setAttribute("aria-pressed", tab.dataset.shows === id);
    byId(tab.dataset.shows).hidden = tab.dataset.shows !== id;
  }
}

/** A function that calls one of the worker's. */
function connect(worker) {
  const waiting = new Map();
  let calls = 0;
  worker.onmessage = ({ data: { id, progress, result, error } }) => {
    const { resolve, reject, onProgress } = waiting.get(id);
    if (progress !== undefined) return onProgress(progress);
    waiting.delete(id);
    if (error) reject(Object.assign(new Error(error.message), { name: error.name }));
    else resolve(result);
  };
  worker.onerror = (event) => {
    for (const { reject } of waiting.values())
      reject(new Error(event.message ?? "A script did not load."));
  };
  return (method, argument, onProgress) =>
    new Promise((resolve, reject) => {
      waiting.set(++calls, { resolve, reject, onProgress });
      worker.postMessage({ id: calls, method, argument });
    });
}
