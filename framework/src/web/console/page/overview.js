// The first tab: figures, charts, and each processor with its shards.

/** Most urgent first. */
const TONES = { Halted: "bad", Stuck: "warn", Retrying: "warn", Paused: "warn", Stopped: "quiet", Running: "good", Elsewhere: "quiet" };

const stateOf = ({ state }) => (typeof state === "string" ? state : Object.keys(state)[0]);
const slicesOf = ({ slices }) => `${slices.start}–${slices.end - 1}`;
const stateBadge = (state) => badge(TONES[state] ?? "quiet", state);

const shardsOf = ({ shards, rebuild }) => [...shards, ...(rebuild?.shards ?? [])];
const isHalted = (processor) => shardsOf(processor).some((shard) => stateOf(shard) === "Halted");
const pendingText = ({ pending, counting }) =>
  counting ? h("span", { title: "Still being counted" }, `${whole(pending)}+`) : whole(pending);

function worstState(processor) {
  const states = [...shardsOf(processor).map(stateOf), processor.stuck.length > 0 && "Stuck"];
  const worst = Object.keys(TONES).find((state) => states.includes(state));
  return worst ? stateBadge(worst) : badge("quiet", "Removed");
}

function shardTable(shards) {
  const row = (shard) => [
    slicesOf(shard), stateBadge(stateOf(shard)), positionText(shard.checkpoint),
    span(millis(shard.lag)), pendingText(shard),
  ];
  return h("div.shards", table(["Slices", "State", "Checkpoint", "Lag.number", "Pending.number"], shards.map(row)));
}

function shardError(shard) {
  const { Halted: failure, Retrying: reason } = shard.state;
  if (reason !== undefined) {
    return h("div.callout.warn", h("strong", `Slices ${slicesOf(shard)} will try again`), h("p", stored(reason)));
  }
  return failure && h("div.callout.bad",
    h("strong", `Slices ${slicesOf(shard)} halted`), " on ", entityLink(failure.entity, failure.position),
    " at ", positionText(failure.position), h("p", stored(failure.reason)));
}

/** The first few of a list from the status, which has at most a hundred, and how many there are. */
function firstFew(items, noun, columns, row) {
  const [SHOWN, MOST_LISTED] = [5, 100];
  const count = items.length < MOST_LISTED ? items.length : `${MOST_LISTED} or more`;
  return items.length > 0 && [
    h("div.callout.warn", h("strong", `${count} ${items.length === 1 ? noun[0] : noun[1]}`),
      items.length > SHOWN && ` The oldest ${SHOWN} are shown.`),
    h("div.list", table(columns, items.slice(0, SHOWN).map(row))),
  ];
}

const stuckDeliveries = (stuck) =>
  firstFew(stuck, ["delivery is stuck.", "deliveries are stuck."], ["Key", "Attempt.wide", "Age.number"], (it) => [
    [h("div", stored(it.key)), h("small", entityLink(it.entity, it.position))],
    [
      h("div", `Attempt ${whole(it.attempt)} ${it.attempt_age ? `has run for ${span(millis(it.attempt_age))}` : "failed"}`),
      it.last_error && h("small", stored(it.last_error)),
    ],
    span(millis(it.age)),
  ]);

const brokenTimers = ({ broken_timers: timers }, now) => timers.length > 0 && [
  heading("Broken timers"),
  h("section.card.processor",
    firstFew(timers, ["timer does not fire.", "timers do not fire."], ["Entity", "Key", "Failure.wide", "Due.number"], (it) => [
      entityLink(it.entity), stored(it.key),
      [h("div", stored(it.last_error)), h("small", counted(it.attempts, "attempt"))], relative(it.due, now),
    ])),
];

function rebuilding(name, { progress, shards, can_cancel }, hasActions) {
  const label = can_cancel ? "Rebuilding" : "Building";
  return [
    h("div.rebuild", h("strong", label), h("progress", { value: progress, "aria-label": label }),
      `${Math.floor(progress * 100)}%`,
      hasActions && can_cancel &&
        action("Cancel", { action: "cancel_rebuild", name }, `Throw away the new rows of ${name}? The present ones stay.`)),
    shards.map(shardError), shardTable(shards),
  ];
}

const rebuildEnd = ({ time, finished }, now) => h("p.ended",
  finished ? badge("good", "Rebuild finished") : badge("quiet", "Rebuild cancelled"), h("small", { title: time }, relative(time, now)));

function processor(kind, status, { has_actions, now }) {
  const { name, shards, rebuild, last_rebuild, stuck } = status;
  const has = (...states) => shardsOf(status).some((shard) => states.includes(stateOf(shard)));
  const ask = (label) => action(label, { action: `${label.toLowerCase()}_${kind}`, name });
  // A view's first rows are built by the shards that serve it.
  const isFirstBuild = rebuild && !rebuild.can_cancel;
  return h("section.card.processor", { "data-name": name },
    h("header", h("h3", kind === "view" ? h("a.entity", { href: rowsAddress({ view: name }) }, name) : name), worstState(status),
      has_actions && h("div.actions",
        has("Running", "Retrying", "Elsewhere") && ask("Pause"),
        has("Paused", "Halted", "Elsewhere") && ask("Resume"),
        kind === "view" && !rebuild &&
          action("Rebuild", { action: "start_rebuild", name }, `Fold the whole journal into new rows for ${name}?`))),
    shards.length > 0 && !isFirstBuild && [shards.map(shardError), shardTable(shards)],
    stuckDeliveries(stuck), rebuild ? rebuilding(name, rebuild, has_actions) : last_rebuild && rebuildEnd(last_rebuild, now));
}

function overviewTab({ status, samples, has_actions, now }) {
  const rates = samples.slice(1).map(({ at, commits }, before) =>
    [at, (1e3 * (commits - samples[before].commits)) / Math.max(1, at - samples[before].at)]);
  const lag = (name, tone, field) => ({ name, tone, points: samples.map((it) => [it.at, it[field]]) });
  const figure = (name, value) => h("div.card", h("dt", name), h("dd", value));
  const group = (title, kind, all) => all.length > 0 &&
    [heading(title), h("div.processors", all.map((one) => processor(kind, one, { has_actions, now })))];
  return [
    h("dl.figures",
      figure("Commits seen", whole(status.commits)),
      figure("Live entities", whole(status.live_entities)),
      figure("Pending commands", whole(status.pending_commands)),
      figure("Last position", positionText(status.end))),
    h("div.charts",
      chart({ title: "Throughput", format: brief, least: 10, series: [{ name: "commits a second", tone: "first", points: rates }] }),
      chart({
        title: "Longest lag", format: span, least: 100, units: [1, 1e3, 6e4, 36e5, 864e5],
        series: [lag("views", "first", "view_lag"), lag("handlers", "second", "handler_lag")],
      })),
    brokenTimers(status, now),
    group("Views", "view", status.views),
    group("Handlers and read models", "handler", status.handlers),
  ];
}
