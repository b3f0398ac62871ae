// Making elements. Names and values reach the page only as text nodes, never as markup.

export function byId(id) {
  return document.getElementById(id);
}

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function say(target, message, isError = false) {
  Object.assign(target, { textContent: message, className: isError ? "error" : "" });
}

/** Each column is {title, cell(row), isNumber}, and a cell is text or a ready element. */
export function table(columns, rows) {
  const style = (column) => ({ className: column.isNumber ? "number" : "" });
  const cell = (column, row) => {
    const content = column.cell(row);
    return content.tagName === "TD" ? content : element("td", style(column), content);
  };
  const header = element(
    "tr",
    {},
    ...columns.map((column) => element("th", { ...style(column), scope: "col" }, column.title)),
  );
  const lines = rows.map((row) => element("tr", {}, ...columns.map((column) => cell(column, row))));
  return element("table", {}, element("thead", {}, header), element("tbody", {}, ...lines));
}

export function scrolling(content) {
  return element("div", { className: "scroll" }, content);
}

export function list(items, className = "") {
  return element("ul", { className }, ...items.map((item) => element("li", {}, item)));
}
