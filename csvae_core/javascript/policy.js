// From probabilities to decisions, savings and ranks: csvae_core/policy*.py and answers.py.
//
// Like Python, and unlike the graph, it works in 64 bits, so that close rows rank alike.

import { looksLikeDate } from "./dates.js";
import { InputError, listing } from "./errors.js";
import { fold, isBlank } from "./text.js";

const TIME_OF_DAY = /[ t,]+\d{1,2}:\d\d.*/;

export class Policy {
  constructor(card) {
    this.classes = card.classes;
    /** The classes, then any actions. */
    this.answers = card.answers;
    /** [true][answer], where the columns that costs name are 0. */
    this.costs = card.costs;
    /** Those columns, and what a unit of each adds to the costs. */
    this.columns = Object.keys(card.column_costs);
    this.slopes = Object.values(card.column_costs);
    /** The index of the one limited `answer`, with its `rows` or its `share`; or undefined. */
    this.capacity = card.capacities[0];
    this.per = card.policy.per ?? [];
    this.fill = card.policy.fill;
    this.priorRatios = card.policy.prevalence ? card.prior_ratios : null;
    /** What rows get with no model: the largest class, or else the least costly to miss. */
    this.usual = card.class_shares
      ? indexOfLeast(card.class_shares.map((share, index) => -share * card.prior_ratios[index]))
      : indexOfLeast(card.costs.map((row) => Math.max(...row) - Math.min(...row)));
    if (card.capacities.length > 1) {
      const names = listing(card.capacities.map(({ answer }) => this.answers[answer]));
      throw new InputError(
        `The model has a capacity for each of ${names}, and JavaScript shares out only one. Use keras-csvae predict.`,
      );
    }
  }

  /** A model's probabilities, corrected for any prevalence by Bayes' rule. */
  corrected(probabilities) {
    if (!this.priorRatios) return probabilities;
    const adjusted = probabilities.map(
      (probability, index) => probability * this.priorRatios[index],
    );
    const total = sum(adjusted);
    return adjusted.map((share) => share / total);
  }

  /** The costs, [true][answer], of a row with these values in `columns`. */
  costsAt(amounts) {
    if (!amounts.length) return this.costs;
    return this.costs.map((row, truth) =>
      row.map(
        (cost, answer) =>
          cost + sum(amounts.map((amount, column) => amount * this.slopes[column][truth][answer])),
      ),
    );
  }

  expectedCosts(probabilities, costs) {
    return this.answers.map((_, answer) =>
      sum(probabilities.map((probability, truth) => probability * costs[truth][answer])),
    );
  }

  /** The indices of the rows that share each capacity and each ranking. */
  groupsOf(table) {
    const keys = table.find(this.per).map((place) => {
      const spellings = table.spellings(place);
      const own = spellings.texts.map(groupOf);
      return Array.from(spellings.indices, (index) => own[index]);
    });
    const groups = new Map();
    for (let row = 0; row < table.length; row++) {
      const key = JSON.stringify(keys.map((own) => own[row]));
      if (!groups.has(key)) groups.set(key, []);
      groups.get(key).push(row);
    }
    return [...groups.values()];
  }

  /** For the expected costs of one group's rows: each row's decision, saving and rank. */
  decide(expected, withCapacity) {
    const chosen =
      withCapacity && this.capacity ? this.#rationed(expected) : expected.map(indexOfLeast);
    const rows = expected.map((costs, row) => {
      const savings = costs.map((cost) => costs[this.usual] - cost);
      const isUsual = chosen[row] === this.usual;
      const merit = isUsual
        ? Math.max(...savings.filter((_, answer) => answer !== this.usual))
        : savings[chosen[row]];
      return { decision: this.answers[chosen[row]], saving: savings[chosen[row]], isUsual, merit };
    });
    // The rows that get an unusual answer come first, and then the next in line.
    const queue = [...rows].sort(
      (one, other) => one.isUsual - other.isUsual || other.merit - one.merit,
    );
    queue.forEach((row, place) => (row.rank = place + 1));
    return rows.map(({ decision, saving, rank }) => ({ decision, saving, rank }));
  }

  /** The places go where they save the most: csvae_core/capacity.py. */
  #rationed(expected) {
    const { answer: limited, rows, share } = this.capacity;
    const places = rows ?? Math.floor(share * expected.length + 1e-9);
    const cheapest = expected.map(indexOfLeast);
    if (!this.fill && cheapest.filter((answer) => answer === limited).length <= places)
      return cheapest;
    const chosen = expected.map((costs) => indexOfLeast(costs.with(limited, Infinity)));
    const gains = expected.map((costs, row) => costs[chosen[row]] - costs[limited]);
    const best = [...gains.keys()].sort((one, other) => gains[other] - gains[one]).slice(0, places);
    for (const row of best) if (this.fill || gains[row] > 0) chosen[row] = limited;
    return chosen;
  }
}

/** A date stands for its day, as it is written: csvae_core/column_costs.py. */
function groupOf(text) {
  if (!looksLikeDate(text)) return isBlank(text) ? "" : fold(text);
  const parts = text
    .toLowerCase()
    .replace(TIME_OF_DAY, "")
    .match(/\d+|[a-z]+/g);
  return parts.map((part) => part.replace(/^0+/, "")).join(" ");
}

/** A tie goes to the first. */
export function indexOfLeast(values) {
  return values.indexOf(Math.min(...values));
}

function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}
