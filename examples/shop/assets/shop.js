// Joins the page's parts: what people do becomes commands, and what the shop streams is drawn.

import * as basket from "./basket.js";
import { queue, send } from "./commands.js";
import { $, drawBoard, drawControls, drawLink, drawShelf } from "./draw.js";
import { follow } from "./stream.js";
import { trace } from "./trace.js";

let drawn, followed, unfollow, fading;

// What people do

// The second click of a double click would land on whatever the first has put under the pointer.
// Only on the shelf does it mean "two of these".
addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("button:not(.good)")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });

function add(line) {
  const country = $("[name=country]");
  if (country.reportValidity()) attempt(basket.add({ ...line, country: country.value }));
}

$("#other").onsubmit = (event) => {
  event.preventDefault();
  const fields = Object.fromEntries(new FormData(event.target));
  // To the shop, as to any program, 1.250 is a pound and a quarter. A person may mean 1250.
  if (/^\s*-?[1-9]\d{0,2}\.\d{3}\s*$/.test(fields.unit_price)) {
    return complain({ message: "price: that point could mark thousands; write it with two or four decimals" });
  }
  add({ ...fields, quantity: Number(fields.quantity) });
};

$("#lines").onclick = async ({ target }) => {
  if (!target.matches(".remove")) return;
  target.disabled = true;
  target.disabled = await attempt(basket.remove(drawn, target.value));
};

$("#check-out").onclick = async ({ target }) => {
  target.ariaBusy = true;
  await attempt(basket.checkOut(drawn));
  target.ariaBusy = false;
};

$("#new-basket").onclick = basket.renew;

const inTurn = queue();
const control = (body) => attempt(inTurn(() => send("PATCH", "controls", { body })));
$("#visitors").onclick = () => control({ visitors: $("#visitors").ariaChecked !== "true" });
for (const button of $("#pace").children) button.onclick = () => control({ pace: button.value });

// Gives whether the command succeeded.
function attempt(command) {
  $("#problem").hidden = true;
  return command.then(() => true, (problem) => (complain(problem), false));
}

function complain({ error, message = "that was refused", hasDropped }) {
  if (error === "wrong_version") message = "nothing was paid, because the basket has changed: check it, and try again";
  const rest = hasDropped ? " What you did after it was not sent." : "";
  Object.assign($("#problem"), { textContent: `${message.replace(/^unit_/, "")}.${rest}`, hidden: false });
  clearTimeout(fading);
  fading = setTimeout(() => ($("#problem").hidden = true), 10_000);
}

// What the shop says

function show(message) {
  drawLink(message);
  trace(message.revenue);
  if (message.controls) drawControls(message.controls);
  if (message.error) return;
  drawBoard(message);
  drawn = message.basket;
  if (drawn.is_checked_out) basket.markPaid(drawn.id);
}

function followBasket() {
  const id = basket.current();
  if (id === followed) return;
  unfollow?.();
  [followed, unfollow] = [id, follow(`baskets/${id}/board`, show)];
}

async function fillShelf() {
  const goods = await fetch("shelf").then((response) => response.json()).catch(() => null);
  if (Array.isArray(goods)) drawShelf(goods, (good) => add({ ...good, quantity: 1 }));
  else setTimeout(fillShelf, 1000);
}

addEventListener("storage", followBasket);
followBasket();
fillShelf();
