// What the module throws, and the wording that its messages share.

const MOST_LISTED = 8;
const LONGEST_QUOTE = 60;

/** A model or a table cannot be used. The message says why and what to do. */
export class InputError extends Error {
  name = "InputError";
}

export function quoted(value) {
  return JSON.stringify(typeof value === "string" ? value.slice(0, LONGEST_QUOTE) : value);
}

export function listing(values) {
  const shown = values.slice(0, MOST_LISTED).map(quoted);
  const rest = values.length - shown.length;
  return shown.join(", ") + (rest ? ` and ${rest.toLocaleString("en")} more` : "");
}
