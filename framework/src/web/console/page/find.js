// Finding entities: the form, the newest commits, and a search that goes on for as long as it is told to.

const finder = document.getElementById("finder");
const CONDITIONS = ["aggregate", "part", "event", "tag", "from", "until"];
const isTime = (name) => finder.elements[name].type === "datetime-local";

function entitiesPage(query) {
  if (query.has("position")) return { render: answered(transactionTab), once: [`transaction?${query}`], isLong: true };
  if (query.has("id")) return entityPage(query);
  const isSearch = [...CONDITIONS, "row", "through"].some((name) => query.has(name));
  return isSearch ? { render: searchTab, once: [`find?${query}`] } : { render: answered(recentTab), once: ["recent"] };
}

function showFinder(isShown) {
  finder.hidden = !isShown;
  for (const list of ["aggregates", "events"]) patch(part(list), overview?.[list].map((value) => h("option", { value })));
}

function fillFinder(query) {
  for (const name of CONDITIONS) {
    const value = query.get(name) ?? "";
    finder.elements[name].value = isTime(name) ? value.slice(0, 16) : value;
  }
  finder.querySelector("details").open = CONDITIONS.slice(2).some((name) => query.has(name));
}

finder.addEventListener("submit", (event) => {
  event.preventDefault();
  const given = CONDITIONS.map((name) => [name, finder.elements[name].value]).filter(([, value]) => value !== "");
  // An id is exact, in its spaces too.
  const text = (name, value) => (isTime(name) ? `${value}:00Z` : name === "part" ? value : value.trim());
  go(`#history?${new URLSearchParams(given.map(([name, value]) => [name, text(name, value)]))}`);
});

function commitList(commits, now) {
  const events = ({ names, events, marker }) => events === 0 ? !marker && h("small", "no events") :
    [stored(names.join(", ")), events > names.length && h("small", ` and ${whole(events - names.length)} more`)];
  const row = (it) => [
    entityLink(it.entity, it.position),
    [events(it), it.marker && [" ", markerBadge(it.marker)], it.transaction && h("div", h("small", transactionLink(it)))],
    positionText(it.position), relative(it.time, now),
  ];
  return h("div.card.list", table(["Entity", "Events", "Position", "Decided.number"], commits.map(row)));
}

/** The list stays as it was read, so that no link moves away from under the pointer. */
function recentTab({ now, status }, commits) {
  const hasNewer = status.end > (commits[0]?.position ?? "0".repeat(16));
  const refresh = refreshButton(hasNewer ? "Show newer commits" : "Refresh");
  if (commits.length === 0) return [heading("Recent commits", null, refresh), empty("No commits", "The journal is empty.")];
  return [heading("Recent commits", `The newest ${commits.length}`, refresh), commitList(commits, now)];
}

const unknownAggregate = ({ aggregates }, name) => h("div.callout.warn",
  h("strong", "This program has no aggregate named ", stored(name)), h("p", `It has ${aggregates.join(", ") || "none"}.`));

function searchTab(overview, answer, query) {
  const title = query.has("row") ? ["Entities behind a row of ", stored(query.get("view"))] : "Matching entities";
  if (!answer?.value) return [heading(title), waiting(answer)];
  const { items, exact, scanned, undecided, reached, next, is_unknown } = answer.value;
  const further = new URLSearchParams({ ...Object.fromEntries(query), through: next });
  const extent = next ? ["Searched ", counted(scanned, "commit"), reached && [", back to ", moment(reached)], ". Older ones remain."] :
    `Searched ${counted(scanned, "commit")}. No older ones remain.`;
  return [
    is_unknown && items.length === 0 && unknownAggregate(overview, query.get("aggregate")),
    exact.length > 0 && [heading("With exactly this id"), h("div.card.exact", exact.map((entity) => entityLink(entity)))],
    heading(title, items.length > 0 && "Each with its newest matching commit"),
    undecided > 0 && callout("warn", `${counted(undecided, "commit")} could not be judged`,
      "The program cannot read them, or the view needs their entities' states or new tags to route them."),
    items.length > 0 ? commitList(items, overview.now) :
      empty(next ? "None so far" : "None", next ? "Older commits may match." : "No commit that was searched matches."),
    h("div.pager", h("small", extent), next && h("a.button", { href: `#history?${further}` }, "Search older commits")),
  ];
}
