// The tabs that are one list each.

/** `which` says which items a list that was cut short has kept. */
function listing({ items, is_cut }, { title, noun, which, hint, columns, row }) {
  if (items.length === 0) return [heading(title), empty(`No ${noun}s`, hint)];
  const size = is_cut ? `Showing the ${items.length} ${which}. There are more.` : `${items.length} in all`;
  return [heading(title, size), h("div.card.list", table(columns, items.map(row)))];
}

const listPage = (render, route) => ({ render: answered(render), polled: [route], isList: true });

const when = (time, now) => [h("div", relative(time, now)), h("small", moment(time))];

function lettersTab({ now, has_actions }, letters) {
  function choices({ key, failure: { name }, resolution }) {
    if (resolution) return badge("warn", resolution === "Retry" ? "To be retried" : "To be discarded");
    return has_actions && h("div.actions",
      action("Retry", { action: "retry", name, key }),
      action("Discard", { action: "discard", name, key }, `${name} will never be given this event. Discard it?`));
  }
  return listing(letters, {
    title: "Dead letters", noun: "dead letter", which: "parked longest",
    hint: "When a handler that parks gives up on an event, it waits here.",
    columns: ["Handler", "Key", "Failure.wide", "Parked", ".number"],
    row: (letter) => [
      h("strong.name", letter.failure.name), stored(letter.key),
      [h("div", stored(letter.failure.reason)), h("small", entityLink(letter.failure.entity, letter.failure.position))],
      when(letter.parked_at, now), choices(letter),
    ],
  });
}

const timersTab = ({ now, status }, timers) => [brokenTimers(status, now), listing(timers, {
  title: "Timers", noun: "pending timer", which: "due soonest",
  hint: "A timer that a decision sets is listed until it fires or is cancelled.",
  columns: ["Entity", "Key", "Due"],
  row: ({ entity, key, due }) => [entityLink(entity), stored(key), when(due, now)],
})];

const bookmarksTab = ({ status }, bookmarks) => listing(bookmarks, {
  title: "Bookmarks", noun: "bookmark", which: "first by name",
  hint: "A bookmark is a position stored under a name, from which a subscription resumes.",
  columns: ["Name", "Position", "Journal"],
  row: ({ name, position }) => [
    stored(name), positionText(position),
    position >= status.end ? badge("good", "At the end") : badge("quiet", "Has later commits"),
  ],
});
