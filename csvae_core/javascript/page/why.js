// Saying what the policy is, and why it gave a row its answer.

import { indexOfLeast } from "../policy.js";
import { asText } from "../text.js";
import { element, list, scrolling, table } from "./elements.js";
import { amount, count, named, percent, problemOf } from "./words.js";

const MOST_ANSWERS = 6; // In a row's table.
const MOST_TERMS = 3; // In a sum.

/** The costs of a model's policy, and its other rules. */
export function policyView({ policy }) {
  const costOf = (truth, answer) => {
    const terms = policy.columns.flatMap((name, column) => {
      const factor = policy.slopes[column][truth][answer];
      return factor ? [factor === 1 ? name : `${amount(factor, 6)} × ${name}`] : [];
    });
    const fixed = policy.costs[truth][answer];
    return [...terms, ...(fixed || !terms.length ? [amount(fixed, 6)] : [])].join(" + ");
  };
  const columns = [
    { title: "If the row is", cell: (truth) => asText(policy.classes[truth]) },
    ...policy.answers.map((name, answer) => ({
      title: `answering ${named(name)}`,
      cell: (truth) => costOf(truth, answer),
      isNumber: true,
    })),
  ];
  const rules = [
    "Each row gets the answer that costs least on average, given its chances.",
    `Its saving is against always answering ${named(policy.answers[policy.usual])}. Rank 1 is the row to act on first.`,
    ...(policy.capacity ? [capacityRule(policy)] : []),
    ...(policy.priorRatios
      ? ["The chances are corrected for how common each class is now, which differs from training."]
      : []),
  ];
  return [scrolling(table(columns, [...policy.classes.keys()])), list(rules)];
}

function capacityRule({ capacity: { answer, rows, share }, answers, fill, per }) {
  const limit = rows === undefined ? `${amount(100 * share, 6)}%` : count(rows);
  return `${fill ? "Exactly" : "At most"} ${limit} of a file's rows${per.length ? ` per ${per.join(" and ")}` : ""} get ${named(answers[answer])}.`;
}

/** The decision, the reason for it, and the row's odd cells. */
export function answerView({ policy, columns }, answer, { title, isAlone = false }) {
  const order = [...policy.answers.keys()].sort(
    (one, other) => answer.expected_costs[one] - answer.expected_costs[other],
  );
  const chosen = policy.answers.indexOf(answer.decision);
  const likeliest = answer.probabilities.indexOf(Math.max(...answer.probabilities));
  const shown = order.filter(
    (index, place) => place < MOST_ANSWERS || index === chosen || index === likeliest,
  );
  const grid = [
    {
      title: "Answer",
      cell: (index) =>
        element(
          "span",
          { className: index === chosen ? "unusual" : "" },
          asText(policy.answers[index]),
        ),
    },
    {
      title: "Chance",
      cell: (index) => (index < policy.classes.length ? chanceOf(answer, index) : ""),
      isNumber: true,
    },
    {
      title: "Average cost",
      cell: (index) => amount(answer.expected_costs[index]),
      isNumber: true,
    },
    { title: "From", cell: (index) => sumOf(policy, answer, index) },
  ];
  const sentences = reasons(policy, answer, chosen, likeliest, order);
  if (isAlone && policy.capacity)
    sentences.push(`${capacityRule(policy)} One row is decided without that limit.`);
  const odd = ["unseen", "out_of_range"].flatMap((problem) =>
    answer[problem].map(
      (name) =>
        `${name} is ${problemOf(
          problem,
          columns.find((column) => column.name === name),
        )}.`,
    ),
  );
  if (answer.blank.length) odd.push(`Blank: ${answer.blank.join(", ")}.`);
  return [
    element(
      "h2",
      {},
      `${title}: `,
      element("span", { className: "decision" }, asText(answer.decision)),
    ),
    element("p", {}, sentences.join(" ")),
    scrolling(table(grid, shown)),
    list(odd, "odd"),
  ];
}

export function chanceOf(answer, index) {
  return element(
    "data",
    { value: answer.probabilities[index] },
    percent(answer.probabilities[index]),
  );
}

function reasons(policy, answer, chosen, likeliest, order) {
  const name = (index) => named(policy.answers[index]);
  const cost = (index) => amount(answer.expected_costs[index]);
  const chance = (index) => percent(answer.probabilities[index]);
  const cheapest = indexOfLeast(answer.expected_costs);
  if (chosen !== cheapest) {
    const why =
      chosen === policy.capacity.answer
        ? "Every place must be filled, and this row was next in line."
        : "The places went to rows that save more.";
    return [
      `${name(cheapest)} would cost less on average, ${cost(cheapest)} against ${cost(chosen)}.`,
      capacityRule(policy),
      why,
    ];
  }
  const rival = chosen === likeliest ? order.find((index) => index !== chosen) : likeliest;
  const sentences = [
    chosen === likeliest
      ? `${name(chosen)} is the likeliest, at ${chance(chosen)}, and the cheapest answer.`
      : `${name(likeliest)} is the likeliest, at ${chance(likeliest)}, but the decision goes by what mistakes cost.`,
    `On average, answering ${name(chosen)} costs ${cost(chosen)} and answering ${name(rival)} costs ${cost(rival)}.`,
  ];
  return [...sentences, ...breakEven(policy, answer)];
}

/** With two answers, the chance at which the decision turns. */
function breakEven({ answers, usual }, { costs }) {
  if (answers.length > 2) return [];
  const rare = 1 - usual;
  const [miss, alarm] = [
    costs[rare][usual] - costs[rare][rare],
    costs[usual][rare] - costs[usual][usual],
  ];
  if (!(miss > 0 && alarm > 0)) return [];
  const name = named(answers[rare]);
  return [
    `To miss ${name} costs ${amount(miss)} and a false alarm ${amount(alarm)}, so ${name} is the answer from a chance of ${percent(alarm / (alarm + miss))}.`,
  ];
}

/** Such as "32.0% bad × 5". */
function sumOf({ classes }, { probabilities, costs }, index) {
  const size = (truth) => Math.abs(probabilities[truth] * costs[truth][index]);
  const truths = [...classes.keys()]
    .filter((truth) => costs[truth][index])
    .sort((one, other) => size(other) - size(one));
  if (costs.every((row) => row[index] === costs[0][index])) return "the same for any class";
  const terms = truths
    .slice(0, MOST_TERMS)
    .map(
      (truth) =>
        `${percent(probabilities[truth])} ${asText(classes[truth])} × ${amount(costs[truth][index], 6)}`,
    );
  return [...terms, ...(truths.length > MOST_TERMS ? ["…"] : [])].join(" + ");
}
