// Addresses and polling. The fragment names the tab, as in `#history?aggregate=a&id=1`.

const [POLL_MS, SILENCE_MS, TIME_LIMIT_MS] = [1000, 4000, 60_000];
/** Wherever the host has put the page, its routes are below it. */
const API = `${location.origin}${location.pathname.replace(/\/$/, "")}/api/`;
/** `page` gives what an address shows: its `render`, and the routes whose answers that takes. */
const TABS = {
  overview: { label: "Overview", page: () => ({ render: overviewTab }) },
  history: { label: "Entities", page: entitiesPage },
  rows: { label: "Views", page: viewsPage },
  letters: { label: "Dead letters", page: () => listPage(lettersTab, "letters") },
  timers: { label: "Timers", page: () => listPage(timersTab, "timers") },
  bookmarks: { label: "Bookmarks", page: () => listPage(bookmarksTab, "bookmarks") },
  erase: { label: "Erase", page: () => ({ render: eraseTab }), isShown: () => overview?.can_erase },
};
/** Polls between two readings of a route, other than the overview. */
const POLLS_PER_READING = 3;

const part = (id) => document.getElementById(id);
/** The latest answer of each route in use: `{ value }` or `{ problem }`. */
const answers = new Map();
/** When each route that has not answered yet was asked. */
const reading = new Map();
let overview, outage, drawn;
/** Whether the mouse has come to rest on a list, which then stands still. */
let isPointing = false;

/** Routes in `polled` are read again and again, and those in `once` until they have answered. */
function place() {
  const [, wanted, rest] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  const [name, query] = [Object.hasOwn(TABS, wanted) ? wanted : "overview", new URLSearchParams(rest)];
  return { name, query, polled: [], once: [], ...TABS[name].page(query) };
}

/** Gives a `value`, or a `problem`. The `status` is there only if the app itself has answered. */
async function ask(route, options) {
  try {
    const response = await fetch(API + route, { signal: AbortSignal.timeout(TIME_LIMIT_MS), ...options });
    const { ok, status } = response;
    const isJson = response.headers.get("content-type")?.includes("json");
    const body = await (isJson ? response.json() : response.text());
    if (ok && (isJson || body === "")) return { value: body, status };
    // A proxy's own page says only that it could not reach the app.
    if (!isJson && status >= 502) return { problem: `The app does not answer (${status}).` };
    const said = isJson ? body.message : body.slice(0, 300);
    return { problem: `${said || response.statusText} (${status})`, status };
  } catch {
    return { problem: "The app does not answer." };
  }
}

function drawFrame(name) {
  const letters = answers.get("letters")?.value;
  const halted = overview ? [...overview.status.views, ...overview.status.handlers].filter(isHalted) : [];
  const marks = {
    overview: halted.length > 0 && h("span.count", { title: halted.map((it) => it.name).join(", ") }, `${halted.length} halted`),
    letters: letters?.items.length > 0 && h("span.count", `${letters.items.length}${letters.is_cut ? "+" : ""}`),
  };
  patch(part("tabs"), Object.entries(TABS).map(([tab, { label, isShown = () => true }]) => isShown() &&
    h("a", { href: `#${tab}`, "aria-current": tab === name && "page" }, label, marks[tab])));

  // A hung app keeps its connections open, so only the time tells.
  const waited = performance.now() - (reading.get("overview") ?? Infinity);
  const silence = waited > SILENCE_MS && `The app has not answered for ${span(1e3 * Math.floor(waited / 1e3))}.`;
  const [tone, mode] = outage ? ["bad", "Offline"] : silence ? ["warn", "Not answering"] :
    overview?.has_stopped ? ["bad", "Stopped"] : ["good", overview && "Live"];
  patch(part("mode"), overview?.has_actions === false && badge("quiet", "Read-only"), mode && badge(tone, mode));
  patch(part("notices"),
    callout(tone, "What is shown may be out of date", outage || silence), actionNotice(),
    callout("bad", "A failure has stopped the app", overview?.status.failure));
}

function draw() {
  const { name, query, render, polled, once, isLong, isList } = place();
  drawFrame(name);
  showFinder(name === "history" && !query.has("id") && !query.has("position") && !query.has("row"));
  eraser.hidden = name !== "erase" || !overview?.can_erase;
  const given = [...polled, ...once].map((route) => answers.get(route));
  const isDrawn = drawn?.length === given.length && drawn.every((answer, at) => answer === given[at]);
  part("content").classList.toggle("held", Boolean(isList && isPointing && drawn));
  // A history can be long, and does not change with the overview.
  if ((isLong && isDrawn) || (isList && isPointing && drawn)) return;
  drawn = overview && given;
  patch(part("content"), overview && render(overview, ...given, query));
}

/** Reads a route unless that is under way, so that a slow store delays only what needs it. */
async function read(route) {
  if (reading.has(route)) return;
  reading.set(route, performance.now());
  const answer = await ask(route);
  reading.delete(route);
  if (route === "overview") {
    [overview, outage] = [answer.value ?? overview, answer.problem];
  } else {
    answers.set(route, { value: answers.get(route)?.value, ...answer });
    // One answer can call for another, as a history does for its state.
    const { once, isStale } = place();
    once.filter((other) => other !== route && (!answers.has(other) || isStale?.())).forEach(read);
  }
  draw();
}

function readAll() {
  const { polled, once } = place();
  const isWanted = (route) => !(answers.get(route)?.status < 500);
  ["overview", "letters", ...polled, ...once.filter(isWanted)].forEach(read);
}

function arrive() {
  const { query, polled } = place();
  for (const route of answers.keys()) if (route !== "letters" && !polled.includes(route)) answers.delete(route);
  fillFinder(query);
  [drawn, isPointing, lastAction] = [null, false, null];
  scrollTo(0, 0);
  draw();
  readAll();
}

/** Goes to an address, and reads it again if the page is there already. */
function go(address) {
  if (new URL(address, location).hash === location.hash) arrive();
  else location.hash = address;
}

// A form with an address adds its fields to that.
document.addEventListener("submit", (event) => {
  const { address } = event.target.dataset;
  if (!address) return;
  event.preventDefault();
  go(`${address}&${new URLSearchParams(new FormData(event.target))}`);
});
document.addEventListener("click", ({ target }) => target.closest("[data-refresh]") && arrive());
document.addEventListener("pointermove", ({ target, pointerType, movementX, movementY }) => {
  // A browser also reports a pointer under which the page has moved.
  if (movementX || movementY) isPointing = pointerType === "mouse" && target.closest?.("#content .list") != null;
});
document.documentElement.addEventListener("pointerleave", () => (isPointing = false));

let polls = 0;
setInterval(() => {
  if (document.hidden) return;
  ++polls % POLLS_PER_READING === 0 ? readAll() : read("overview");
  drawFrame(place().name);
}, POLL_MS);
document.addEventListener("visibilitychange", () => document.hidden || readAll());
addEventListener("hashchange", arrive);
arrive();
