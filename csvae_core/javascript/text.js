// When two spellings are the same column or category: csvae_core/tables/text.py.

export const BLANKS = ["", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat"];
const NO_VALUE = new Set([...BLANKS, "none", "-"]);
// Python's spaces, which are not quite those of `String.trim`.
const SPACE = /[\p{White_Space}\x1c-\x1f]/u;
const SPACES = new RegExp(`${SPACE.source}+`, "gu");
// Unicode's case folding gives these two no other letter, though each has another case.
const UNFOLDED = "ıẞ";

export function trim(text) {
  let [start, end] = [0, text.length];
  while (start < end && isSpace(text[start])) start++;
  while (start < end && isSpace(text[end - 1])) end--;
  return text.slice(start, end);
}

function isSpace(letter) {
  return (letter <= " " || letter > "~") && SPACE.test(letter);
}

/** Whether trimmed text among numbers, booleans or dates stands for no value. */
export function isBlank(text) {
  return NO_VALUE.has(text.toLowerCase());
}

/** A class or a cell as Python spells it. */
export function asText(value) {
  if (typeof value === "boolean") return value ? "True" : "False";
  return String(value);
}

/** The key that is equal for spellings differing in spacing or accent encoding alone. */
export function tidy(text) {
  return trim(text).replace(SPACES, " ").normalize("NFD");
}

/** The key that is equal for spellings differing in case, spacing or accent encoding. */
export function fold(text) {
  const whole = /^(-?\d+)\.0+$/.exec(trim(text));
  return whole ? whole[1] : Array.from(tidy(text), foldLetter).join("");
}

function foldLetter(letter) {
  const folded = letter.toUpperCase().toLowerCase();
  return folded.length === letter.length && !UNFOLDED.includes(letter) ? folded : letter;
}

/** A numeral without the zeros that a spreadsheet drops; undefined for other text. */
export function unpadded(key) {
  const found = /^(-?)(\d+)(?:\.(\d+))?$/.exec(key);
  if (!found) return undefined;
  const [, sign, digits, decimals = ""] = found;
  const [whole, fraction] = [digits.replace(/^0+/, "") || "0", decimals.replace(/0+$/, "")];
  return sign + whole + (fraction && `.${fraction}`);
}

/** Where each wanted name stands among those offered, or -1. The closest spelling wins. */
export function findNames(wanted, offered) {
  const found = wanted.map(() => -1);
  for (const keyOf of [String, tidy, fold]) {
    if (!found.includes(-1)) break;
    const places = new Map();
    offered.map(keyOf).forEach((key, place) => places.set(key, places.has(key) ? -1 : place));
    wanted.forEach((name, index) => {
      if (found[index] < 0) found[index] = places.get(keyOf(name)) ?? -1;
    });
  }
  return found;
}
