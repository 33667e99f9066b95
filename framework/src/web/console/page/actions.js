// The buttons that change something, and what came of the last one.

/** `{ tone, title, text }`, unless it simply worked. */
let lastAction;
/** The requests that have had no answer yet. */
const underWay = new Set();

const post = (body) => ask("actions", { method: "POST", headers: { "content-type": "application/json" }, body });

/** A button that sends `request` to the actions route, after asking `question` if there is one. */
function action(label, request, question) {
  const body = JSON.stringify(request);
  return h("button", { type: "button", "data-request": body, "data-question": question, disabled: underWay.has(body) }, label);
}

const actionNotice = () => lastAction && callout(lastAction.tone, lastAction.title, lastAction.text);

function outcome({ problem, status }) {
  if (status === 202) return { tone: "warn", title: "The action is still under way", text: "Its effect will show here." };
  if (!problem) return null;
  // Only a refusal says that nothing has happened.
  if (status < 500) return { tone: "bad", title: "The action was refused", text: problem };
  return { tone: "warn", title: "The action may have been carried out", text: `${problem} Look at its effect before you repeat it.` };
}

document.addEventListener("click", async ({ target, detail: clicks }) => {
  const { request, question } = target.closest("button")?.dataset ?? {};
  // By the second click of a double one, another button may have taken the first one's place.
  if (!request || clicks > 1 || underWay.has(request) || (question && !confirm(question))) return;
  underWay.add(request);
  [lastAction, isPointing] = [null, false];
  draw();
  lastAction = outcome(await post(request));
  underWay.delete(request);
  isPointing = false;
  readAll();
  draw();
});
