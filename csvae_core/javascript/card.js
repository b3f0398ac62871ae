// The JSON in an exported file's metadata: csvae_core/card.py.

import { InputError } from "./errors.js";
import { asText } from "./text.js";

export const METADATA_KEY = "keras_csvae";
const CARD_VERSION = 2;

/** The card, with the fields of the latest format, and each column's categories in its `schema`. */
export function readCard(json) {
  const saved = JSON.parse(json);
  if (saved.format_version > CARD_VERSION) {
    throw new InputError(
      `The file has format ${saved.format_version}, and this module reads up to ${CARD_VERSION}. Upgrade keras-csvae.`,
    );
  }
  if (saved.part !== "classifier")
    throw new InputError(
      `The file holds a model's ${saved.part}, and a scorer needs a classifier.`,
    );
  const card = saved.format_version === 1 ? fromFormat1(saved) : saved;
  card.labels = labelsOf(card.classes, json);
  const categories = new Map(card.categorical.map((name, place) => [name, card.categories[place]]));
  for (const column of card.schema.columns) column.categories = categories.get(column.name);
  return card;
}

/** The classes as Python spells them. Parsing turns 1.0 into 1, and rounds a long number. */
function labelsOf(classes, json) {
  if (typeof classes[0] !== "number") return classes.map(asText);
  if (!classes.every(Number.isSafeInteger)) {
    throw new InputError("The classes have too many digits for JavaScript. Train on them as text.");
  }
  return /"classes":\s*\[([^\]]*)/.exec(json)[1].match(/[^\s,]+/g);
}

/** It has the columns' kinds, ranges and categories, but not their notation or their order. */
function fromFormat1(saved) {
  let columns = [
    ...saved.numeric.map((name, place) => ({
      name,
      kind: saved.kinds[place],
      low: saved.ranges[place][0],
      high: saved.ranges[place][1],
      offset: 0,
    })),
    ...saved.categorical.map((name) => ({ name, kind: "category" })),
  ];
  const arePlaces = columns.every(
    ({ name }) => /^(0|[1-9]\d*)$/.test(name) && name < 2 * columns.length + 9,
  );
  const ascend = (names) =>
    names.every((name, place) => place === 0 || Number(names[place - 1]) < Number(name));
  const isArray = arePlaces && ascend(saved.numeric) && ascend(saved.categorical);
  if (isArray) {
    const byPlace = [];
    for (const column of columns) byPlace[column.name] = column;
    columns = Array.from(
      byPlace,
      (column, place) => column ?? { name: String(place), kind: "ignore" },
    );
  }
  return {
    ...saved,
    inputs: "packed",
    numeric_dtype: "float32",
    answers: saved.classes,
    column_costs: {},
    capacities: [],
    class_shares: null,
    prior_ratios: saved.classes.map(() => 1),
    policy: { per: null, fill: false, prevalence: null },
    schema: { columns, named: !isArray },
  };
}
