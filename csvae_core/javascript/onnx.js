// An ONNX file's metadata, and the part of its graph that a scorer runs: csvae_core/onnx_graph.py.
//
// onnxruntime's JavaScript shows no metadata, so the few fields that are needed are read from the
// Protocol Buffers here. All the others are copied as they are.

// From onnx.proto.
const MODEL = { graph: 7, metadata: 14 };
const ENTRY = { key: 1, value: 2 };
const GRAPH = { node: 1, initializer: 5, input: 11, output: 12, valueInfo: 13 };
const NODE = { input: 1, output: 2, attribute: 5 };
const ATTRIBUTE = { graph: 6 };
const TENSOR = { name: 8 };
const VALUE = { name: 1, type: 2 };
const TYPE = { tensor: 1 };
const TENSOR_TYPE = { element: 1, shape: 2 };
const SHAPE = { dimension: 1 };
const DIMENSION = { size: 1, name: 2 };
const ELEMENT_TYPES = { float32: 1, int32: 6, string: 8, float64: 11 };
const WIRE = { integer: 0, eightBytes: 1, sized: 2, fourBytes: 5 };

/** Throws a RangeError if the bytes are no such file. */
export class OnnxFile {
  #model;
  #graph;

  constructor(bytes) {
    this.#model = fieldsOf(bytes);
    this.#graph = messages(this.#model, MODEL.graph).flat();
    const entries = messages(this.#model, MODEL.metadata);
    this.metadata = new Map(
      entries.map((entry) => [texts(entry, ENTRY.key)[0], texts(entry, ENTRY.value)[0]]),
    );
  }

  hasInput(name) {
    return messages(this.#graph, GRAPH.input).some((input) => texts(input, VALUE.name)[0] === name);
  }

  /** A model of the nodes that lead from some tensors to others. Each is {name, type, width}. */
  between(inputs, outputs) {
    const given = new Set(inputs.map(({ name }) => name));
    const needed = new Set(outputs.map(({ name }) => name));
    const nodes = [];
    for (const field of numbered(this.#graph, GRAPH.node).reverse()) {
      const node = fieldsOf(field.content);
      if (!texts(node, NODE.output).some((name) => needed.has(name) && !given.has(name))) continue;
      nodes.push(field);
      for (const name of readBy(node)) needed.add(name);
    }
    const weights = numbered(this.#graph, GRAPH.initializer).filter(({ content }) =>
      needed.has(texts(fieldsOf(content), TENSOR.name)[0]),
    );
    const others = this.#graph.filter(({ number }) => !Object.values(GRAPH).includes(number));
    const graph = [
      ...[...others, ...nodes.reverse(), ...weights].map(({ whole }) => whole),
      ...inputs.map((tensor) => sized(GRAPH.input, valueInfo(tensor))),
      ...outputs.map((tensor) => sized(GRAPH.output, valueInfo(tensor))),
    ];
    const rest = this.#model.filter(({ number }) => !Object.values(MODEL).includes(number));
    return joined([...rest.map(({ whole }) => whole), sized(MODEL.graph, graph)]);
  }
}

/** Its inputs, and those of the nodes in its branches or its loop. */
function readBy(node) {
  const graphs = messages(node, NODE.attribute).flatMap((attribute) =>
    messages(attribute, ATTRIBUTE.graph),
  );
  return [
    ...texts(node, NODE.input),
    ...graphs.flatMap((graph) => messages(graph, GRAPH.node)).flatMap(readBy),
  ];
}

function valueInfo({ name, type, width }) {
  const dimensions = [text(DIMENSION.name, "rows"), integer(DIMENSION.size, width)].map((own) =>
    sized(SHAPE.dimension, [own]),
  );
  const tensor = [
    integer(TENSOR_TYPE.element, ELEMENT_TYPES[type]),
    sized(TENSOR_TYPE.shape, dimensions),
  ];
  return [text(VALUE.name, name), sized(VALUE.type, [sized(TYPE.tensor, tensor)])];
}

/** A message's fields, each with its number, its content, and the bytes of the whole field. */
function fieldsOf(bytes) {
  let at = 0;
  function readInteger() {
    let value = 0;
    for (let scale = 1; at < bytes.length; scale *= 128) {
      value += (bytes[at] % 128) * scale;
      if (bytes[at++] < 128) return value;
    }
    throw new RangeError("The bytes end inside a number.");
  }
  const fields = [];
  while (at < bytes.length) {
    const [start, tag] = [at, readInteger()];
    const wire = tag % 8;
    if (wire === WIRE.integer) readInteger();
    const size =
      wire === WIRE.sized
        ? readInteger()
        : { [WIRE.integer]: 0, [WIRE.eightBytes]: 8, [WIRE.fourBytes]: 4 }[wire];
    if (!(at + size <= bytes.length)) throw new RangeError("The bytes end inside a field.");
    fields.push({
      number: Math.floor(tag / 8),
      content: bytes.subarray(at, at + size),
      whole: bytes.subarray(start, at + size),
    });
    at += size;
  }
  return fields;
}

function numbered(fields, number) {
  return fields.filter((field) => field.number === number);
}

function messages(fields, number) {
  return numbered(fields, number).map(({ content }) => fieldsOf(content));
}

function texts(fields, number) {
  return numbered(fields, number).map(({ content }) => new TextDecoder().decode(content));
}

function varint(value) {
  return value < 128 ? [value] : [128 + (value % 128), ...varint(Math.floor(value / 128))];
}

function integer(number, value) {
  return [...varint(8 * number + WIRE.integer), ...varint(value)];
}

function text(number, value) {
  return sized(number, [new TextEncoder().encode(value)]);
}

function sized(number, parts) {
  return joined([varint(8 * number + WIRE.sized), varint(sizeOf(parts)), ...parts]);
}

function sizeOf(parts) {
  return parts.reduce((sum, part) => sum + part.length, 0);
}

function joined(parts) {
  const bytes = new Uint8Array(sizeOf(parts));
  let at = 0;
  for (const part of parts) {
    bytes.set(part, at);
    at += part.length;
  }
  return bytes;
}
