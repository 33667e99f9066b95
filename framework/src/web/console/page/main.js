// Addresses, polling and actions. The fragment names the tab, as in `#history?aggregate=a&id=1`.

const [POLL_MS, PATIENCE_MS] = [1000, 60_000];
/** Wherever the host has put the page, its routes are below it. */
const API = `${location.origin}${location.pathname.replace(/\/$/, "")}/api/`;
const TABS = {
  overview: { label: "Overview", render: overviewTab },
  letters: { label: "Dead letters", render: lettersTab, route: "letters" },
  timers: { label: "Timers", render: timersTab, route: "timers" },
  bookmarks: { label: "Bookmarks", render: bookmarksTab, route: "bookmarks" },
  history: { label: "History", render: recentTab, route: "recent" },
  erase: { label: "Erase", render: eraseTab, isShown: () => overview?.can_erase },
};
/** Polls between two readings of a route, other than the overview. */
const POLLS_PER_READING = 3;

const part = (id) => document.getElementById(id);
const finder = part("finder");
/** The latest answer of each route in use: `{ value }` or `{ problem }`. */
const answers = new Map();
let overview, outage, refusal, drawn;

function place() {
  const [, wanted, rest] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  const [name, query] = [Object.hasOwn(TABS, wanted) ? wanted : "overview", new URLSearchParams(rest)];
  const ofEntity = name === "history" && query.has("id") && { render: historyTab, route: `history?${query}` };
  const ofTransaction = name === "history" && query.has("position") && { render: transactionTab, route: `transaction?${query}` };
  return { name, query, ...TABS[name], ...ofEntity, ...ofTransaction };
}

async function ask(route, options) {
  try {
    const response = await fetch(API + route, { signal: AbortSignal.timeout(PATIENCE_MS), ...options });
    const isJson = response.headers.get("content-type")?.includes("json");
    const body = await (isJson ? response.json() : response.text());
    if (response.ok && (isJson || body === "")) return { value: body, status: response.status };
    // A proxy's own page says only that it could not reach the app.
    if (!isJson && response.status >= 502) return { problem: `The app does not answer (${response.status}).` };
    const said = isJson ? body.message : body.slice(0, 300);
    return { problem: `${said || response.statusText} (${response.status})` };
  } catch {
    return { problem: "The app does not answer." };
  }
}

function draw() {
  const { name, query, render, route } = place();
  const [answer, letters] = [answers.get(route), answers.get("letters")?.value];
  const parked = letters?.items.length > 0 && h("span.count", `${letters.items.length}${letters.is_cut ? "+" : ""}`);
  patch(part("tabs"), Object.entries(TABS).map(([tab, { label, isShown = () => true }]) => isShown() &&
    h("a", { href: `#${tab}`, "aria-current": tab === name && "page" }, label, tab === "letters" && parked)));
  patch(part("mode"),
    overview?.has_actions === false && badge("quiet", "Read-only"),
    outage ? badge("bad", "Offline") : overview && (overview.has_stopped ? badge("bad", "Stopped") : badge("good", "Live")));
  const notice = (title, text) => text && h("div.callout.bad", h("strong", title), h("p", stored(text)));
  patch(part("notices"),
    notice("What is shown may be out of date", outage), notice("The action failed", refusal),
    notice("A failure has stopped the app", overview?.status.failure),
    !outage && notice("This cannot be shown", answer?.problem));
  finder.hidden = name !== "history";
  eraser.hidden = name !== "erase" || !overview?.can_erase;
  patch(part("aggregates"), overview?.aggregates.map((value) => h("option", { value })));
  if (overview?.aggregates.length === 1 && document.activeElement !== finder.aggregate) {
    finder.aggregate.value ||= overview.aggregates[0];
  }
  // A history can be long, and does not change with the overview.
  if (route?.includes("?") && answer && answer === drawn) return;
  drawn = overview && answer;
  patch(part("content"), overview && (!route || answer?.value) && render(overview, answer?.value, query));
}

const reading = new Set();

/** Reads a route unless that is under way, so that a slow store delays only what needs it. */
async function read(route) {
  if (!route || reading.has(route)) return;
  reading.add(route);
  const answer = await ask(route);
  reading.delete(route);
  if (route === "overview") {
    [overview, outage] = [answer.value ?? overview, answer.problem];
  } else {
    answers.set(route, { value: answers.get(route)?.value, ...answer });
  }
  draw();
}

const readAll = () => ["overview", "letters", place().route].forEach(read);

function arrive() {
  const { query } = place();
  for (const route of answers.keys()) if (route.includes("?")) answers.delete(route);
  if (query.has("id")) [finder.aggregate.value, finder.entity.value] = [query.get("aggregate"), query.get("id")];
  refusal = null;
  scrollTo(0, 0);
  draw();
  readAll();
}

finder.addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = historyAddress({ aggregate: finder.aggregate.value.trim(), id: finder.entity.value });
});

document.addEventListener("click", async ({ target }) => {
  const { request, question } = target.closest("button")?.dataset ?? {};
  if (!request || (question && !confirm(question))) return;
  const headers = { "content-type": "application/json" };
  refusal = (await ask("actions", { method: "POST", headers, body: request })).problem;
  readAll();
});

let polls = 0;
setInterval(() => {
  if (!document.hidden) ++polls % POLLS_PER_READING === 0 ? readAll() : read("overview");
}, POLL_MS);
addEventListener("hashchange", arrive);
arrive();
