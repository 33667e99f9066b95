// Draws what the server sends. Every sum, rank and mark is the server's: this never changes a figure,
// not even after a command of the page's own.

export const $ = (selector, within = document) => within.querySelector(selector);
const copy = (template) => $(template).content.firstElementChild.cloneNode(true);
const countLines = (count) => `${count.toLocaleString("en")} ${count === 1 ? "line" : "lines"}`;

// While there is a problem in place of a board, the last board stays, greyed.
export function drawLink({ error, message }) {
  const state = !error ? "Live" : error === "disconnected" ? "Reconnecting" : "Delayed";
  $("#link").textContent = $("#link").dataset.state = state;
  document.body.classList.toggle("stale", Boolean(error));
  const text = error ? `${message}. What you see may be out of date.` : "";
  // A screen reader would read even the same text again.
  if ($("#outage").textContent !== text) $("#outage").textContent = text;
}

export function drawControls({ pace, visitors }) {
  for (const button of $("#pace").children) button.setAttribute("aria-pressed", button.value === pace);
  $("#mixed").hidden = pace !== "mixed";
  $("#visitors").setAttribute("aria-checked", visitors);
}

export function drawBoard({ revenue, lines, countries, products, basket }) {
  $("#revenue").classList.toggle("provisional", revenue.provisional);
  for (const figure of ["latest", "confirmed", "gap"]) $(`#${figure}`).textContent = revenue[figure].text;
  $("#line-count").textContent = `from ${countLines(lines)}`;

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
    $(".label", node).textContent = item.label;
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

function drawBasket({ id, lines, earlier, total, is_checked_out }) {
  // Each basket numbers its lines from 1.
  if ($("#basket-id").textContent !== id) $("#lines").replaceChildren();
  $("#basket-id").textContent = id;
  $("#basket-name").textContent = is_checked_out ? "Receipt" : "Basket";
  $("#basket-size").textContent = lines.length ? countLines(lines.length + earlier) : "";

  drawList($("#lines"), "#line", lines, (line) => line.number, (node, line) => {
    $(".detail", node).textContent = `× ${line.quantity} · ${line.country}`;
    $(".amount", node).textContent = line.amount;
    Object.assign($(".remove", node), { value: line.number, hidden: is_checked_out, ariaLabel: `Remove ${line.label}` });
  });
  Object.assign($("#earlier"), { textContent: `and ${earlier} earlier`, hidden: !earlier });
  $("#total-name").textContent = is_checked_out ? "Paid" : "Total";
  $("#total").textContent = total.latest.text;
  $("#total").classList.toggle("provisional", total.provisional);
  Object.assign($("#check-out"), { disabled: !lines.length, hidden: is_checked_out });
  $("#new-basket").hidden = !is_checked_out;
}

export function drawShelf(goods, pick) {
  $("#goods").replaceChildren(...goods.map((good, at) => {
    const node = copy("#good");
    $("use", node).setAttribute("href", `#good-${at}`);
    $(".label", node).textContent = good.description;
    $(".amount", node).textContent = `£${good.unit_price.replace(/0$/, "")}`;
    node.onclick = () => pick(good);
    return node;
  }));
}
