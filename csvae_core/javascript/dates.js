// Reading dates as days since 1970, in UTC: csvae_core/tables/dates.py.
//
// `Date.parse` is no help: it takes 2023-02-31 for a day in March, and a time for a local one.

import { isBlank } from "./text.js";

const MONTHS =
  "january february march april may june july august september october november december".split(
    " ",
  );
const MONTH = String.raw`(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?`;
const DATE_LIKE = new RegExp(
  String.raw`^(?:\d{4}[-/.]\d{1,2}[-/.]\d{1,2}` +
    String.raw`|\d{1,2}([-/]|\.(?=\d\d\.|\d\.\d{4}))\d{1,2}\1(?:\d\d){1,2}` +
    String.raw`|(?:\d{1,2}[ -]${MONTH}|${MONTH} \d{1,2}),?[ -](?:\d\d){1,2})` +
    String.raw`(?:[ t,]+\d{1,2}:\d\d.*)?$`,
);
const FIELDS = new RegExp(
  String.raw`^(?<first>\d{1,4}|[a-z]+)(?<separator>[-/. ]|\. )(?<middle>\d{1,2}|[a-z]+)[.,]?[-/. ](?<last>\d{1,4})` +
    String.raw`(?:[ t,]+(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,](?<fraction>\d+))?)?` +
    String.raw`(?: ?(?<half>[ap])\.?m\.?)?(?: ?(?:z|utc|gmt))?` +
    String.raw`(?: ?(?<sign>[+-])(?<zoneHours>\d{1,2}):?(?<zoneMinutes>\d\d)?(?: \(?[a-z ]+\)?)?)?)?$`,
);
const SECONDS_A_DAY = 86_400;
const REMEDY = "Write dates as 2024-01-31 or 2024-01-31 23:00+02:00.";

export function looksLikeDate(text) {
  return DATE_LIKE.test(text.toLowerCase());
}

/** By training's calendar. Where that shows no order, a file may show its own. */
export function readDates(
  spellings,
  { day_first: trainedOrder, last_year: lastYear, year_first: yearFirst },
) {
  const refuse = (index, complaint) => spellings.refuse(index, `${complaint}. ${REMEDY}`);
  const dates = spellings.texts.map((text, index) => {
    if (isBlank(text)) return null;
    const date = fieldsOf(text) ?? refuse(index, "which is not a date");
    if (date.hasOpenYear && yearFirst)
      return { ...date, day: date.year, year: date.day, order: "known" };
    if (date.hasOpenYear && typeof trainedOrder !== "boolean")
      refuse(index, "whose year may stand at either end");
    return date;
  });
  const dayFirst = trainedOrder ?? (spellings.separator ? orderShown(dates, refuse) : undefined);
  const latest = lastYear ?? new Date().getFullYear() + 49;

  const values = dates.map((date, index) => {
    if (!date) return NaN;
    let { year, month, day } = date;
    if (date.order === "open") {
      const isInDoubt = dayFirst === undefined && day !== month && Math.max(day, month) <= 12;
      if (isInDoubt) refuse(index, "which may put either the day or the month first");
      if (!(dayFirst ?? month <= 12)) [day, month] = [month, day];
      if (month > 12 && day <= 12)
        refuse(
          index,
          `which is not a date with the ${dayFirst ? "day" : "month"} first, as in training`,
        );
    }
    if (date.yearDigits !== 4)
      year = date.yearDigits === 2 ? latest - ((latest - year) % 100) : NaN;
    const seconds = wholeDays(year, month, day) * SECONDS_A_DAY + date.seconds;
    return Number.isNaN(seconds) ? refuse(index, "which is not a date") : seconds / SECONDS_A_DAY;
  });
  return spellings.spread(values);
}

/** Where the order is "open", the day and month are as if the day came first. */
function fieldsOf(text) {
  const found = FIELDS.exec(text.toLowerCase())?.groups;
  if (!found) return null;
  const [first, middle, last] = [found.first, found.middle, found.last].map((part) =>
    /\d/.test(part) ? Number(part) : NaN,
  );
  const date = { order: "known", yearDigits: found.last.length, seconds: secondsOf(found) };
  const month = middle || monthNamed(found.middle);
  if (found.first.length === 4 && first >= 0)
    return { ...date, year: first, month, day: last, yearDigits: 4 };
  if (Number.isNaN(first))
    return { ...date, year: last, month: monthNamed(found.first), day: middle };
  if (Number.isNaN(middle)) return { ...date, year: last, month, day: first };
  const hasOpenYear = found.first.length === 2 && found.last.length === 2;
  return {
    ...date,
    year: last,
    month,
    day: first,
    order: found.separator === "." ? "dotted" : "open",
    hasOpenYear,
  };
}

function monthNamed(word) {
  return (word.length >= 3 && MONTHS.findIndex((name) => name.startsWith(word)) + 1) || NaN;
}

/** Since the date's midnight in UTC; NaN if the clock has no such time. */
function secondsOf({ half, sign, fraction = "0", ...parts }) {
  const [clockHour, minute, second, zoneHours, zoneMinutes] = [
    "hour",
    "minute",
    "second",
    "zoneHours",
    "zoneMinutes",
  ].map((name) => Number(parts[name] ?? 0));
  if (clockHour >= 24 || minute >= 60 || second >= 61 || zoneHours >= 24) return NaN;
  const hour = half ? (clockHour % 12) + (half === "p" ? 12 : 0) : clockHour;
  const ahead = (sign === "-" ? -1 : 1) * (60 * zoneHours + zoneMinutes);
  return 60 * (60 * hour + minute - ahead) + second + Number(`0.${fraction}`);
}

/** Whether the day comes first; undefined if no cell shows it. */
function orderShown(dates, refuse) {
  const byDay = dates.findIndex(
    (date) => date?.order === "dotted" || (date?.order === "open" && date.day > 12),
  );
  const byMonth = dates.findIndex((date) => date?.order === "open" && date.month > 12);
  if (byDay >= 0 && byMonth >= 0)
    refuse(
      Math.max(byDay, byMonth),
      "whose day and month are not in the order of the column's others",
    );
  return byDay < 0 && byMonth < 0 ? undefined : byDay >= 0;
}

/** Since 1970; NaN where the calendar has no such day. */
function wholeDays(year, month, day) {
  const midnight = new Date(0);
  midnight.setUTCFullYear(year, month - 1, day);
  const exists = year > 0 && midnight.getUTCMonth() === month - 1 && midnight.getUTCDate() === day;
  return exists ? midnight.getTime() / (1000 * SECONDS_A_DAY) : NaN;
}
