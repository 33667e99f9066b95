// Sends commands, and draws the boards that the server streams. Every sum, rank and mark is the
// server's: this never changes a figure, not even after a command of its own.

const $ = (selector, within = document) => within.querySelector(selector);
const copy = (template) => $(template).content.firstElementChild.cloneNode(true);
const token = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
const form = $("#other");

let basket, socket, board, fading;

// Commands

async function send(method, path, body) {
  const headers = { "Content-Type": "application/json", "Idempotency-Key": token() };
  // The key makes it safe to repeat a command whose answer was lost. A 502 is a proxy's word for that.
  for (let tries = 1; ; tries++) {
    const response = await fetch(path, { method, headers, body: JSON.stringify(body) }).catch(() => null);
    if (response?.ok) return true;
    if (tries === 3 || (response && response.status < 502)) {
      const problem = await response?.json().catch(() => null);
      complain(problem?.message ?? "the shop cannot be reached");
      return false;
    }
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

function complain(message) {
  Object.assign($("#problem"), { textContent: message, hidden: false });
  clearTimeout(fading);
  fading = setTimeout(() => ($("#problem").hidden = true), 6000);
}

function add(line) {
  if (board?.basket.is_checked_out) newBasket();
  return send("POST", `baskets/${basket}/lines`, { ...line, country: form.elements.country.value });
}

function newBasket() {
  localStorage.basket = `web-${token().slice(0, 8)}`;
  follow();
}

form.onsubmit = (event) => {
  event.preventDefault();
  const fields = Object.fromEntries(new FormData(form));
  add({ ...fields, quantity: Number(fields.quantity) });
};
$("#check-out").onclick = () => send("POST", `baskets/${basket}/checkout`);
$("#new-basket").onclick = newBasket;
$("#visitors").onclick = () => send("PATCH", "controls", { visitors: !board?.controls.visitors });
for (const button of $("#pace").children) {
  button.onclick = () => send("PATCH", "controls", { pace: button.value });
}

// The stream. It is a WebSocket because a browser has only six HTTP/1 connections to a host, for
// all its tabs together, and an EventSource would keep one of them.

function follow() {
  basket = localStorage.basket;
  board = undefined;
  $("#basket-id").textContent = basket;
  const url = new URL(`baskets/${basket}/board`, location);
  url.protocol = url.protocol.replace("http", "ws");

  socket?.close();
  const mine = (socket = new WebSocket(url));
  mine.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    if (message.error) return link("troubled", message.message);
    link("live", "Live");
    draw((board = message));
  };
  mine.onclose = () => {
    if (socket !== mine) return;
    link("connecting", "Reconnecting");
    setTimeout(() => socket === mine && follow(), 1000);
  };
}

function link(state, text) {
  $("#link").dataset.state = state;
  $("#link").textContent = text;
}

// Drawing

function draw({ controls, revenue, lines, countries, products, basket }) {
  for (const button of $("#pace").children) {
    button.setAttribute("aria-pressed", button.value === controls.pace);
  }
  $("#visitors").setAttribute("aria-checked", controls.visitors);

  $("#revenue").classList.toggle("provisional", revenue.provisional);
  for (const figure of ["latest", "confirmed", "gap"]) $(`#${figure}`).textContent = revenue[figure].text;
  $("#line-count").textContent = `from ${lines.toLocaleString("en")} ${lines === 1 ? "line" : "lines"}`;

  drawBars($("#countries"), countries);
  drawBars($("#products"), products);
  drawBasket(basket);
}

// Makes a list's children match `items`. They are kept by key, so that a bar grows and a button
// stays under the pointer.
function drawList(list, template, items, keyOf, fill) {
  const old = new Map([...list.children].map((node) => [node.dataset.key, node]));
  const nodes = items.map((item) => {
    const key = String(keyOf(item));
    const node = old.get(key) ?? copy(template);
    old.delete(key);
    node.dataset.key = key;
    node.classList.toggle("provisional", item.provisional);
    $(".label", node).textContent = $(".label", node).title = item.label;
    fill(node, item);
    return node;
  });
  old.forEach((node) => node.remove());
  nodes.forEach((node, at) => list.children[at] === node || list.insertBefore(node, list.children[at]));
}

function drawBars(list, bars) {
  const longest = Math.max(0.001, ...bars.flatMap((bar) => [bar.latest.size, bar.confirmed.size]));
  const width = (size) => `${(100 * size) / longest}%`;
  drawList(list, "#bar", bars, (bar) => bar.key, (node, { latest, confirmed, gap }) => {
    const [shorter, longer] = [latest, confirmed].map(({ size }) => Math.max(0, size)).sort((a, b) => a - b);
    $(".amount", node).textContent = latest.text;
    $(".gap", node).textContent = gap.size < 0 ? gap.text : `+${gap.text}`;
    $(".confirmed", node).style.width = width(shorter);
    $(".difference", node).style.width = width(longer - shorter);
  });
}

function drawBasket({ lines, earlier, total, is_checked_out }) {
  drawList($("#lines"), "#line", lines, (line) => line.number, (node, line) => {
    $(".detail", node).textContent = `× ${line.quantity} · ${line.country}`;
    $(".amount", node).textContent = line.amount;
    $(".remove", node).hidden = is_checked_out;
    $(".remove", node).onclick = () => send("DELETE", `baskets/${basket}/lines/${line.number}`);
  });
  Object.assign($("#earlier"), { textContent: `and ${earlier} earlier`, hidden: !earlier });
  $("#total-name").textContent = is_checked_out ? "Paid" : "Total";
  $("#total").textContent = total.latest.text;
  $("#total").classList.toggle("provisional", total.provisional);
  Object.assign($("#check-out"), { disabled: !lines.length, hidden: is_checked_out });
  $("#new-basket").hidden = !is_checked_out;
}

// The trace is what this tab has been shown, five times a second for a minute.
const [STEP, FEWEST, MOST] = [200, 75, 300];
const samples = [];

function drawTrace() {
  if (!board) return;
  do samples.push(board.revenue); while (samples.length < FEWEST);
  samples.splice(0, samples.length - MOST);

  const sizes = samples.flatMap(({ latest, confirmed }) => [latest.size, confirmed.size]);
  const [low, high] = [Math.min(...sizes), Math.max(...sizes)];
  const points = (figure) => samples.map((sample, at) => {
    const height = (sample[figure].size - low) / (high - low || 1);
    return `${((600 * at) / (samples.length - 1)).toFixed(1)} ${(92 - 84 * height).toFixed(1)}`;
  });
  const [latest, confirmed] = [points("latest"), points("confirmed")];
  const path = (name, points) => $(`#trace .${name}`).setAttribute("d", `M${points.join("L")}`);
  path("latest", latest);
  path("confirmed", confirmed);
  path("under", [...confirmed, "600 100", "0 100"]);
  path("between", [...latest, ...confirmed.reverse()]);
  $("#since").textContent = `${Math.round((samples.length * STEP) / 1000)} s ago`;
}

async function drawShelf() {
  const goods = await (await fetch("shelf")).json();
  $("#goods").replaceChildren(...goods.map((good, at) => {
    const node = copy("#good");
    $("use", node).setAttribute("href", `#good-${at}`);
    $(".label", node).textContent = good.description;
    $(".amount", node).textContent = `£${good.unit_price.replace(/0$/, "")}`;
    node.onclick = () => add({ ...good, quantity: 1 });
    return node;
  }));
}

// All tabs share one basket.
addEventListener("storage", () => localStorage.basket && localStorage.basket !== basket && follow());
if (localStorage.basket) follow();
else newBasket();
setInterval(drawTrace, STEP);
drawShelf();
