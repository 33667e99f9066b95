// Building and updating elements. A string only ever becomes a text node or an attribute's value.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) element.setAttribute(name, value);
  }
  for (const child of present(children)) element.append(child);
  return element;
}

/** An element, as in `h("td.number", { title }, text)`. The attributes may be left out. */
function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  return filled(document.createElement(tag), { class: classes.join(" ") || null, ...attributes }, rest);
}

const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Gives `parent` these children, changing only what differs, so that focus and selections last. */
function patch(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const held = [...parent.childNodes];
  held.slice(wanted.length).forEach((node) => node.remove());
  wanted.forEach((node, index) => {
    const old = held[index];
    if (!old) return parent.append(node);
    if (old.isEqualNode(node)) return;
    // A button never changes its meaning while it is pressed or has the focus.
    const isSame = old.nodeName === node.nodeName && old.dataset?.request === node.dataset?.request;
    if (!isSame || node instanceof Text) return old.replaceWith(node);
    for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    patch(old, [...node.childNodes]);
  });
}

/** Stored text, kept from reordering what is around it. */
const stored = (text) => h("bdi", text);

const badge = (tone, text) => h(`span.badge.${tone}`, text);

const empty = (title, hint) => h("div.card.empty", h("strong", title), h("p", hint));

const heading = (title, aside, buttons) =>
  h("div.heading", h("h2", title), aside && h("p", aside), buttons && h("div.actions", buttons));

const callout = (tone, title, text) => text && h(`div.callout.${tone}`, h("strong", title), h("p", stored(text)));

const refreshButton = (label) => h("button", { type: "button", "data-refresh": "" }, label);

/** What stands in for an answer that has not come, or is a problem. */
const waiting = (answer) => callout("bad", "This cannot be shown", answer?.problem) || h("p.note.loading", "Loading…");

/** Makes `render`, which takes a route's value, wait for that. An earlier value outlasts a problem. */
const answered = (render) => (overview, answer, query) =>
  [(!answer || (answer.problem && !outage)) && waiting(answer), answer?.value && render(overview, answer.value, query)];

/** On a narrow screen each cell shows its column's name. A name may end in classes. */
function table(columns, rows) {
  const parts = columns.map((column) => column.split("."));
  const cell = (tag, at, ...content) => h([tag, ...parts[at].slice(1)].join("."), ...content);
  const row = (cells) => h("tr", cells.map((it, at) => cell("td", at, { "data-name": parts[at][0] }, h("div", it))));
  return h("table", h("thead", h("tr", parts.map(([name], at) => cell("th", at, name)))), h("tbody", rows.map(row)));
}

/** The address of an entity's history, from the commit at `position` if one is given. */
function historyAddress({ aggregate, id }, position) {
  const query = new URLSearchParams({ aggregate, id });
  if (position) query.set("after", (BigInt(`0x${position}`) - 1n).toString(16).padStart(16, "0"));
  return `#history?${query}`;
}

const entityLink = (entity, position) =>
  h("a.entity", { href: historyAddress(entity, position) }, h("span", entity.aggregate), " ", stored(entity.id));
