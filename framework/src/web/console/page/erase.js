// The form that erases a subject. It is no part of what is redrawn, so typing in it lasts.

const eraser = document.getElementById("eraser");

const eraseTab = ({ can_erase }) => !can_erase &&
  empty("Nobody can be erased here", "That needs a console with actions, and an app with a master key.");

const isConfirmed = () => eraser.subject.value !== "" && eraser.confirmation.value === eraser.subject.value;
const tellErasure = (tone, title, ...text) =>
  patch(document.getElementById("erasure"), h(`div.callout.${tone}`, h("strong", title), h("p", text)));

eraser.addEventListener("input", () => (eraser.erase.disabled = !isConfirmed()));

eraser.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (!isConfirmed()) return;
  const [subject, confirmation] = [eraser.subject.value, eraser.confirmation.value];
  eraser.reset();
  eraser.erase.disabled = true;
  tellErasure("quiet", "Erasing", stored(subject));
  const body = JSON.stringify({ action: "erase", subject, confirmation });
  const { problem, status } = await post(body);
  if (problem && status < 500) return tellErasure("bad", "The erasure was refused", stored(subject), ": ", stored(problem));
  if (problem) return tellErasure("bad", "The erasure may not have happened", stored(subject), ": ", stored(problem));
  if (status === 202) return tellErasure("warn", "The erasure is still under way", "Erase ", stored(subject), " again to see it end.");
  tellErasure("good", "Erased", "No value about ", stored(subject), " opens any more.");
});
