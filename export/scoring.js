// What the Node.js client and the web page share: rows of text in, answers out.

const BLANKS = new Set(["", "?", "na", "n/a", "#n/a", "nan", "null", "none", "-"]);
const WORDS = new Map([["inf", Infinity], ["-inf", -Infinity], ["infinity", Infinity], ["-infinity", -Infinity]]);
const TRUTH = new Map([["true", 1], ["false", 0]]);
const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/;
const ISO_DATE = /^(\d{4}-\d\d-\d\d)(?:[t ](\d\d:\d\d[\d:.]*)(z|[+-]\d\d:\d\d)?)?$/;
const ROWS_AT_ONCE = 512;

const key = (name) => name.trim().toLowerCase().normalize();

/** A cell as a number: NaN if it is blank, undefined if it cannot be read. */
function toNumber(text, kind) {
  if (BLANKS.has(text)) return NaN;
  if (kind === "date") {
    const [, day, time = "00:00", zone = "z"] = ISO_DATE.exec(text) ?? [];
    const moment = Date.parse(`${day}T${time}${zone}`.toUpperCase());
    return Number.isNaN(moment) ? undefined : moment / 86_400_000;
  }
  return DECIMAL.test(text) ? Number(text) : (kind === "boolean" ? TRUTH : WORDS).get(text);
}

/** Parse CSV text into a header and rows, with Papa Parse. */
export function parseCsv(Papa, text) {
  const [header = [], ...rows] = Papa.parse(text, { skipEmptyLines: "greedy" }).data;
  const ragged = rows.findIndex((row) => row.length !== header.length);
  if (ragged >= 0) throw new Error(`Row ${ragged + 1} does not have one cell for each column.`);
  return { header, rows };
}

/** Run the model that `card`, the JSON beside it, describes. Columns are matched by name. */
export async function score(ort, session, card, { header, rows }) {
  const place = (name) => {
    const index = header.includes(name) ? header.indexOf(name) : header.map(key).indexOf(key(name));
    if (index < 0) throw new Error(`The table has no column "${name}".`);
    return index;
  };
  const [numeric, categorical] = [card.numeric.map(place), card.categorical.map(place)];
  const numbersOf = (row, number) =>
    numeric.map((index, column) => {
      const value = toNumber(key(row[index]), card.kinds[column]);
      if (value !== undefined) return value;
      throw new Error(`Column "${header[index]}", row ${number}: "${row[index]}" is not a ${card.kinds[column]}.`);
    });

  const answers = [];
  for (let start = 0; start < rows.length; start += ROWS_AT_ONCE) {
    const batch = rows.slice(start, start + ROWS_AT_ONCE);
    const feed = {};
    if (numeric.length) {
      const dtype = card.numeric_dtype ?? "float32";
      const values = batch.flatMap((row, k) => numbersOf(row, start + k + 1));
      const cells = (dtype === "float64" ? Float64Array : Float32Array).from(values);
      feed.numeric = new ort.Tensor(dtype, cells, [batch.length, numeric.length]);
    }
    if (categorical.length) {
      // The file itself deals with letter case, spaces, blanks and unseen categories.
      const cells = batch.flatMap((row) => categorical.map((index) => row[index]));
      feed.categorical = new ort.Tensor("string", cells, [batch.length, categorical.length]);
    }
    const outputs = await session.run(feed);
    const width = card.classes.length;
    batch.forEach((_, k) => {
      const byClass = (name) => Array.from(outputs[name].data.slice(k * width, (k + 1) * width));
      const count = (name) => Number(outputs[name]?.data[k] ?? 0);
      answers.push({
        decision: card.classes[Number(outputs.decision.data[k])],
        probabilities: byClass("probabilities"),
        expected_costs: byClass("expected_costs"),
        blank: count("blank"),
        unseen: count("unseen"),
        out_of_range: count("out_of_range"),
      });
    });
  }
  return answers;
}
