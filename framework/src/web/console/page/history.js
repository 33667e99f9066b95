// An entity's state with one page of its commits, and all the commits of a transaction.

const MARKERS = {
  closed: ["Closed", "It takes no more commands."],
  purged: ["Purged", "Its commits have been deleted, and its id cannot be used again."],
};

const markerBadge = (marker) => marker && badge("quiet", MARKERS[marker][0]);

function eventItem({ version, name, revision, tags, marker, fields, is_dropped, unreadable }, stateAt) {
  if (marker) return h("div.event", h("div.title", h("span.version", version), markerBadge(marker), h("small", MARKERS[marker][1])));
  return h("div.event",
    h("div.title",
      stateAt ? h("a.version", { href: stateAt(version), title: "Show the state after this event" }, version) : h("span.version", version),
      h("strong", stored(name)),
      revision > 1 && h("small", `revision ${revision}`),
      tags.map((tag) => h("span.tag", stored(tag))),
      is_dropped && badge("quiet", "Dropped by an upcaster")),
    unreadable !== null && h("div.callout.bad", h("strong", "This program cannot read it"), h("p", stored(unreadable))),
    fields.json !== "{}" && storedValue(fields));
}

const timerItem = ({ key, set }) => h("div.event",
  h("div.title", h("span.version", "timer"), h("strong", stored(key)),
    h("small", set ? ["set for ", moment(set.due)] : "fired or cancelled")),
  set && storedValue(set.command));

const keyItem = ({ key, outcome, value }) => h("div.event",
  h("div.title", h("span.version", "key"), h("strong", stored(key)), badge(outcome === "Rejected" ? "warn" : "quiet", outcome)),
  value.json !== "null" && storedValue(value));

const transactionLink = ({ position, transaction: part }) => part &&
  h("a", { href: `#history?position=${position}` }, `${part.index + 1} of ${part.count} in a transaction`);

function commitCard({ entity, position, id, transaction, time, metadata, events, timers, keyed }, stateAt) {
  const ids = [["commit", id], ["correlation", metadata.correlation], ["causation", metadata.causation]];
  const facts = [...ids.filter(([, value]) => value !== null), ...Object.entries(metadata.entries)];
  return h("article.card.commit",
    h("div.about", entity && entityLink(entity, position), moment(time), positionText(position),
      !entity && transactionLink({ position, transaction })),
    h("div", events.map((event) => eventItem(event, stateAt)), timers.map(timerItem), keyed && keyItem(keyed),
      h("dl.facts", facts.map(([name, value]) => h("div", h("dt", stored(name)), h("dd", stored(value)))))));
}

function transactionTab(_, { commits }) {
  const { id, count } = commits[0].transaction;
  const loss = commits.length < count ? `; ${whole(count - commits.length)} since purged` : "";
  return [
    heading(["Transaction ", h("span", id)], `${counted(count, "commit")}, stored together${loss}`),
    h("div.commits", commits.map((commit) => commitCard(commit))),
  ];
}

/** Above every position. */
const LAST_POSITION = "7fffffffffffffff";

function entityPage(query) {
  const only = (...names) => new URLSearchParams([...query].filter(([name]) => ["aggregate", "id", ...names].includes(name)));
  const [history, state] = [`history?${only("after", "through")}`, `state?${only("version")}`];
  // A state can be large, so it is read again only once the entity has changed.
  function isStale() {
    const [now, shown] = [history, state].map((route) => answers.get(route)?.value);
    return !query.has("version") && shown?.version && now && shown.version !== now.version;
  }
  // Without a known aggregate and a history there is no state to ask for.
  const known = answers.get(history)?.value;
  const hasState = known && !known.is_unknown && known.marker !== "purged" && known.version !== "0";
  return { render: historyTab, polled: [history], once: hasState ? [state] : [], isStale, isLong: true };
}

/** The page's address with some of its fields replaced, or without them where they are null. */
function changedAddress(query, fields) {
  const all = Object.entries({ ...Object.fromEntries(query), ...fields });
  return `#history?${new URLSearchParams(all.filter(([, value]) => value !== null))}`;
}

function stateCard(answer, last, query) {
  const { version, state } = answer?.value ?? {};
  const isPast = query.has("version") && version !== last;
  // A step that leads nowhere keeps its place, so that repeated clicks stay on one button.
  const link = (label, isOpen, version) => h("a.button", { href: isOpen && changedAddress(query, { version }) }, label);
  const step = (label, by) => {
    const to = BigInt(version ?? -2) + by;
    return link(label, to >= 0n && to <= BigInt(last), String(to));
  };
  return h("section.card.value.state",
    h("header", h("h3", "State"), version && badge(isPast ? "warn" : "good", isPast ? `At version ${version}` : `Now, at version ${version}`),
      h("form.actions", { "data-address": changedAddress(query, { version: null }), "data-request": String(query) },
        step("Earlier", -1n), step("Later", 1n),
        link("Now", query.has("version"), null),
        h("input", { name: "version", "aria-label": "Version", placeholder: "Version", inputmode: "numeric", pattern: "[0-9]+", required: "", autocomplete: "off" }),
        h("button", "Show"))),
    state ? shownValue(state) : waiting(answer));
}

function historyPager({ previous, next }, query) {
  const link = (label, fields) => h("a.button", { href: changedAddress(query, { after: null, through: null, ...fields }) }, label);
  return (previous || next) && h("div.pager",
    h("small", `${previous ? "Starts part way. " : ""}${next ? "More commits follow." : "Ends with the latest commit."}`),
    previous && [link("From the start", {}), link("Earlier commits", { through: previous })],
    next && [link("Later commits", { after: next }), link("Newest", { through: LAST_POSITION })]);
}

function historyTab(overview, history, ...rest) {
  const query = rest.pop();
  const [aggregate, id] = [query.get("aggregate"), query.get("id")];
  const title = [h("span", stored(aggregate)), " ", stored(id)];
  if (!history?.value) return [heading(title), waiting(history)];
  const { version, marker, commits, previous, next, is_unknown } = history.value;
  if (commits.length === 0 && !previous && !next) {
    const similar = h("a", { href: `#history?${new URLSearchParams({ aggregate, part: id })}` }, "Search for ids that contain it");
    return [heading(title), is_unknown ? unknownAggregate(overview, aggregate) : empty("No such entity", ["Ids are exact, in case and spaces too. ", similar])];
  }
  const stateAt = !is_unknown && marker !== "purged" && ((version) => changedAddress(query, { version }));
  return [
    heading(title, `Version ${version}`), history.problem && !outage && waiting(history),
    marker && callout("quiet", ...MARKERS[marker]),
    is_unknown && unknownAggregate(overview, aggregate),
    rest.length > 0 && stateCard(rest[0], version, query),
    heading("History"), historyPager(history.value, query),
    commits.length === 0 && empty("No commits", "It has none in this part of the journal."),
    h("div.commits", commits.map((commit) => commitCard(commit, stateAt))),
    commits.length > 5 && historyPager(history.value, query),
  ];
}
