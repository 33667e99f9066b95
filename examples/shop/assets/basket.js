// The shopper's basket, which all tabs share, and its three commands.

import { queue, send, token } from "./commands.js";

const inTurn = queue();
// The receipts of this tab's commands, each as "id@version".
const receipts = new Set();
let paid;

export const current = () => localStorage.basket || renew();

export function renew() {
  localStorage.basket = `web-${token().slice(0, 8)}`;
  // The browser tells only the other tabs.
  dispatchEvent(new Event("storage"));
  return localStorage.basket;
}

export function markPaid(id) {
  paid = id;
}

async function change(id, method, path, options) {
  const { version } = await send(method, `baskets/${id}/${path}`, options);
  receipts.add(`${id}@${version}`);
}

export function add(line) {
  return inTurn(() => change(current() === paid ? renew() : current(), "POST", "lines", { body: line }));
}

export function remove({ id }, number) {
  return inTurn(() => change(id, "DELETE", `lines/${number}`));
}

// Pays for the basket as it was drawn, with this tab's changes since. After any other change, the
// shop refuses.
export function checkOut({ id, version }) {
  return inTurn(async () => {
    if (id === paid) return;
    while (receipts.has(`${id}@${version + 1}`)) version++;
    await change(id, "POST", "checkout", { version });
    markPaid(id);
  });
}
