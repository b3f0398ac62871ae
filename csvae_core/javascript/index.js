// Scoring raw rows with an exported ONNX file, in Node.js or a browser.
//
// A file is read as `keras-csvae predict` reads it, or refused. Each file here names the Python
// that it must agree with, and tests/test_javascript.py holds the two together.

export { InputError } from "./errors.js";
export { Scorer } from "./scorer.js";
export { Table } from "./table.js";
export { toCsv } from "./write.js";
