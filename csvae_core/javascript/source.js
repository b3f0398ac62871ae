// The text that a file's bytes spell: csvae_core/tables/source.py.

import { InputError } from "./errors.js";

const SAVE_AS_UTF8 = 'Save it as "CSV UTF-8", or use keras-csvae predict.';
const SIGNATURES = {
  "a workbook": [
    [0x50, 0x4b, 0x03, 0x04],
    [0xd0, 0xcf, 0x11, 0xe0],
  ],
  "a Parquet file": [[0x50, 0x41, 0x52, 0x31, 0x15]],
};
const GZIP = [0x1f, 0x8b];
const BYTE_ORDER_MARKS = {
  "utf-8": [0xef, 0xbb, 0xbf],
  "utf-16le": [0xff, 0xfe],
  "utf-16be": [0xfe, 0xff],
};
// Codes that Windows-1252 lacks, or more accents in a row than a Western word has.
const NOT_WESTERN = /[\0-\x08\x0e-\x1f\x80-\x9f]|[^\0-\x7f]{4}/;

/** The text, with every kind of line end as "\n", and any notes for the user. */
export async function textOf(content) {
  const notes = [];
  const text =
    typeof content === "string"
      ? content.replace(/^\ufeff/, "")
      : decode(await unpacked(content), notes);
  if (text.includes("\0"))
    throw new InputError(
      `The file is not text, or is UTF-16 with no byte-order mark. ${SAVE_AS_UTF8}`,
    );
  if (/^\ufeff/m.test(text))
    throw new InputError(
      `The file has a byte-order mark inside it, as joined files do. ${SAVE_AS_UTF8}`,
    );
  return { text: text.replace(/\r\n?/g, "\n"), notes };
}

function startsWith(bytes, signature) {
  return signature.every((byte, place) => bytes[place] === byte);
}

async function unpacked(content) {
  const blob = new Blob([content]);
  const bytes = new Uint8Array(await blob.arrayBuffer());
  if (!startsWith(bytes, GZIP)) return bytes;
  try {
    const stream = blob.stream().pipeThrough(new DecompressionStream("gzip"));
    return new Uint8Array(await new Response(stream).arrayBuffer());
  } catch (cause) {
    throw new InputError("The gzipped file is damaged or cut short. Unpack it first.", { cause });
  }
}

function decode(bytes, notes) {
  for (const [form, signatures] of Object.entries(SIGNATURES)) {
    if (signatures.some((signature) => startsWith(bytes, signature)))
      throw new InputError(`The file is ${form}. ${SAVE_AS_UTF8}`);
  }
  const marked = Object.keys(BYTE_ORDER_MARKS).find((name) =>
    startsWith(bytes, BYTE_ORDER_MARKS[name]),
  );
  try {
    return new TextDecoder(marked ?? "utf-8", { fatal: true }).decode(bytes);
  } catch (error) {
    if (!(error instanceof TypeError)) throw error;
  }
  // Unless it streams, Node.js 20 takes this encoding for Latin-1, and loses € and curly quotes.
  const text = new TextDecoder("windows-1252").decode(bytes, { stream: true });
  const hasUtf8 = /[^\0-\x7f\ufffd]/.test(new TextDecoder().decode(bytes));
  if (marked || hasUtf8 || NOT_WESTERN.test(text)) {
    throw new InputError(
      `The file is not UTF-8, UTF-16 or Windows-1252 throughout. ${SAVE_AS_UTF8}`,
    );
  }
  notes.push("The file is not UTF-8, so it was read as Windows-1252.");
  return text;
}
