// Matching cells to categories: `Category.code` in csvae_core/columns/categories.py.
//
// A file with strings does this itself. It is needed for one without, and for format 1, whose
// graph knows fewer spellings than Python now does.

import { BLANKS, fold, tidy, unpadded } from "./text.js";

export const BLANK = 0;
export const UNSEEN = 1;
const FIRST_CATEGORY = 2;

/** A function from a cell's text to its code. */
export function coderOf(categories) {
  const [byKey, byCase, byNumeral] = [new Map(), new Map(), new Map()];
  categories.forEach((category, index) => {
    if (byKey.has(fold(category))) byCase.set(tidy(category), FIRST_CATEGORY + index);
    else byKey.set(fold(category), FIRST_CATEGORY + index);
  });
  for (const key of [...BLANKS, "none"]) if (!byKey.has(key)) byKey.set(key, BLANK);
  for (const [key, code] of byKey) {
    const numeral = unpadded(key);
    if (numeral) byNumeral.set(numeral, byNumeral.has(numeral) ? UNSEEN : code);
  }
  return (text) =>
    byCase.get(tidy(text)) ??
    byKey.get(fold(text)) ??
    byNumeral.get(unpadded(fold(text))) ??
    UNSEEN;
}
