// A view's rows: a page of them, or one row as latest and as confirmed reads give it.

const rowsAddress = (fields) => `#rows?${new URLSearchParams(fields)}`;

function viewsPage(query) {
  if (!query.has("view")) return { render: viewsTab };
  if (!query.has("key") && !query.has("row")) return { render: rowsTab, once: [`rows?${query}`], isLong: true };
  // Each is read by itself, so that one which has to wait does not hide the other.
  return { render: rowTab, polled: [`rows?${query}`, `rows?${query}&confirmed=true`], isLong: true };
}

function viewsTab({ status: { views }, keys }) {
  if (views.length === 0) return [heading("Views"), empty("No views", "The app has no projection.")];
  const row = (view) => [
    h("a.entity", { href: rowsAddress({ view: view.name }) }, view.name), keys[view.name] === "()" ? h("small", "a single row") : h("code", keys[view.name]),
    worstState(view),
    view.shards.length > 0 && pendingText(view.shards.reduce((a, b) => (b.pending > a.pending ? b : a))),
  ];
  return [heading("Views", `${views.length} in all`), h("div.card.list", table(["View", "Key", "State", "Pending.number"], views.map(row)))];
}

function keyForm({ keys }, query) {
  const view = query.get("view");
  // A view with a single row has no key to ask for.
  return Object.hasOwn(keys, view) && keys[view] !== "()" &&
    h("form.card.ask", { "data-address": rowsAddress({ view }), "data-request": String(query) },
      h("label", "Key: ", h("code", keys[view]),
        h("input", { name: "key", value: query.get("key"), placeholder: keys[view].includes(",") && "Several parts go in a JSON array",
          autocomplete: "off", autocapitalize: "off", spellcheck: "false" })),
      h("button.primary", "Show row"));
}

const keyText = ({ key, row }) => (row === "" ? "the only row" : stored(key || '""'));

const rowMarks = ({ is_provisional, is_incomplete }) =>
  [is_provisional && badge("warn", "Provisional"), is_incomplete && badge("bad", "Lacks a parked event")];

/** What stands in for rows that have not been read, or cannot be. */
const noRows = (answer) => answer?.problem || !answer?.value ? waiting(answer) : callout("bad", "This cannot be shown", answer.value.problem);

function rowsTab(overview, answer, query) {
  const [view, isConfirmed] = [query.get("view"), query.get("confirmed") === "true"];
  const start = { view, ...(isConfirmed && { confirmed: true }) };
  const choice = (label, fields, isChosen) => h("a.button", { href: rowsAddress(fields), "aria-current": isChosen && "true" }, label);
  const { items, next } = answer?.value ?? {};
  const row = (it) => [
    [h("div", h("a.entity", { href: rowsAddress({ view, row: it.row }) }, keyText(it))), rowMarks(it)],
    shownValue(it.value, true), it.entity && entityLink(it.entity),
  ];
  const columns = ["Key", "Row.widest", ...(items?.some((it) => it.entity) ? ["Entity"] : [])];
  return [
    heading([h("span", "view"), " ", stored(view)], "In the order of their keys",
      [choice("Latest", { view }, !isConfirmed), choice("Confirmed", { view, confirmed: true }, isConfirmed), refreshButton("Refresh")]),
    keyForm(overview, query),
    noRows(answer) || (items.length === 0 ? empty("No rows", isConfirmed ? "None is stored here yet." : "The view has none here.") :
      h("div.card.list.rows", table(columns, items.map((it) => row(it).slice(0, columns.length))))),
    (next || query.has("cursor")) && h("div.pager", h("small", next ? "More rows follow." : "Ends with the last row."),
      query.has("cursor") && h("a.button", { href: rowsAddress(start) }, "From the start"),
      next && h("a.button", { href: rowsAddress({ ...start, cursor: next }) }, "Next rows")),
  ];
}

function rowTab(overview, latest, confirmed, query) {
  const view = query.get("view");
  const found = (latest?.value?.items ?? confirmed?.value?.items)?.[0];
  function side(title, hint, answer) {
    const row = answer?.value?.items?.[0];
    return h("section.card.value",
      h("header", h("h3", title), h("small", hint), row && rowMarks(row)),
      noRows(answer) || (row.value ? shownValue(row.value) : h("p.note", "There is no such row.")));
  }
  const sources = found && (found.entity ? entityLink(found.entity) :
    h("a", { href: `#history?${new URLSearchParams({ view, row: found.row })}` }, "Find the entities behind it"));
  return [
    heading([h("span", stored(view)), " ", found && keyText(found)], sources, h("a.button", { href: rowsAddress({ view }) }, "All rows")),
    keyForm(overview, query),
    // A bad key or an unknown view is wrong for both.
    latest?.status >= 400 && latest.status < 500 ? waiting(latest) :
      h("div.sides", side("Latest", "What a read gives", latest), side("Confirmed", "What is stored", confirmed)),
  ];
}
