// One page of an entity's commits, and all those of a transaction.

const MARKERS = {
  closed: ["Closed", "It takes no more commands."],
  purged: ["Purged", "Its commits have been deleted, and its id cannot be used again."],
};

const markerBadge = (marker) => marker && badge("quiet", MARKERS[marker][0]);

function eventItem({ version, name, revision, tags, marker, fields, is_dropped, unreadable }) {
  if (marker) return h("div.event", h("div.title", h("span.version", version), markerBadge(marker), h("small", MARKERS[marker][1])));
  return h("div.event",
    h("div.title", h("span.version", version), h("strong", stored(name)),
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

function commitCard({ entity, position, id, transaction, time, metadata, events, timers, keyed }) {
  const ids = [["commit", id], ["correlation", metadata.correlation], ["causation", metadata.causation]];
  const facts = [...ids.filter(([, value]) => value !== null), ...Object.entries(metadata.entries)];
  return h("article.card.commit",
    h("div.about", entity && entityLink(entity, position), moment(time), positionText(position),
      !entity && transactionLink({ position, transaction })),
    h("div", events.map(eventItem), timers.map(timerItem), keyed && keyItem(keyed),
      h("dl.facts", facts.map(([name, value]) => h("div", h("dt", stored(name)), h("dd", stored(value)))))));
}

function transactionTab(_, { commits }) {
  const { id, count } = commits[0].transaction;
  const loss = commits.length < count ? `; ${whole(count - commits.length)} since purged` : "";
  return [
    heading(["Transaction ", h("span", id)], `${counted(count, "commit")}, stored together${loss}`),
    h("div.commits", commits.map(commitCard)),
  ];
}

function historyTab(_, { version, marker, commits, next }, query) {
  const entity = { aggregate: query.get("aggregate"), id: query.get("id") };
  const start = historyAddress(entity);
  const pager = (query.has("after") || next) && h("div.pager",
    h("small", `${query.has("after") ? "Starts part way. " : ""}${next ? "More commits follow." : "Ends with the latest commit."}`),
    query.has("after") && h("a.button", { href: start }, "From the start"),
    next && h("a.button", { href: `${start}&after=${next}` }, "Later commits"));
  return [
    heading([h("span", stored(entity.aggregate)), " ", stored(entity.id)], `Version ${version}${marker ? `, ${marker}` : ""}`),
    commits.length === 0 && empty("No commits", query.has("after") ? "It has none after this position." : "Ids are exact, in case and spaces too."),
    pager, h("div.commits", commits.map(commitCard)),
    commits.length > 5 && pager && pager.cloneNode(true),
  ];
}
