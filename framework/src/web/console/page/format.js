// Numbers, times and stored values as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const counted = (count, noun) => `${whole(count)} ${noun}${count == 1 ? "" : "s"}`;
const millis = ({ secs, nanos }) => secs * 1e3 + nanos / 1e6;

function span(ms) {
  const units = [[864e5, "d"], [36e5, "h"], [6e4, "min"], [1e3, "s"]];
  const [size, unit] = units.find(([size]) => ms >= size) ?? [1, "ms"];
  return `${ms / size < 10 ? +(ms / size).toFixed(1) : whole(ms / size)} ${unit}`;
}

/** A time outside the years 0 to 9999 comes as microseconds, and stays so. */
const moment = (time) =>
  h("time", { title: time }, time.endsWith("Z") ? `${time.slice(0, 10)} ${time.slice(11, 19)} UTC` : time);

function relative(time, now) {
  const ahead = Date.parse(time) - Date.parse(now);
  if (Number.isNaN(ahead)) return "";
  if (Math.abs(ahead) < 1500) return "now";
  return ahead > 0 ? `in ${span(ahead)}` : `${span(-ahead)} ago`;
}

function positionText(position) {
  const [, zeros, digits] = position.match(/^(0*)(.+)$/);
  return h("code.position", h("span", zeros), digits);
}

/** JSON is laid out token by token and never parsed, which would round its large numbers. */
function jsonText(json, isFlat) {
  const [ONE_LINE, MOST_TOKENS, DEEPEST] = [innerWidth > 640 ? 100 : 28, 5000, 20];
  // Marks that reorder text would hide what is stored, and their escapes mean the same in JSON.
  json = json.replace(/[\u202a-\u202e\u2066-\u2069]/g, (mark) => `\\u${mark.charCodeAt(0).toString(16)}`);
  const tokens = json.match(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\}|\[\]|[{}[\],:]|[^\s"{}[\],:]+/g) ?? [];
  if (tokens.length > MOST_TOKENS) return h("pre", json);
  let depth = 0;
  const gap = () => (isFlat || json.length <= ONE_LINE ? " " : `\n${"  ".repeat(Math.min(depth, DEEPEST))}`);
  return h("pre", tokens.map((token, at) => {
    if (token === "{" || token === "[") return depth++, token + gap();
    if (token === "}" || token === "]") return depth--, gap() + token;
    if (token === ",") return token + gap();
    if (token === ":") return ": ";
    if (token[0] === "<") return badge(token === "<unreadable>" ? "bad" : token === "<erased>" ? "warn" : "quiet", token.slice(1, -1));
    return h(tokens[at + 1] === ":" ? "bdi.field" : token[0] === '"' ? "bdi.string" : "span.literal", token);
  }));
}

function storedValue({ json, reason, hex, size }) {
  if (json !== undefined) return jsonText(json);
  const part = hex.length < 2 * size ? `The first ${hex.length / 2} of ` : "";
  return [
    h("p.note", `${part}${counted(size, "byte")}, not decoded: `, stored(reason)),
    size > 0 && h("pre", hex.replace(/..(?!$)/g, "$& ")),
  ];
}

const bytes = (size) =>
  size < 1024 ? counted(size, "byte") : size < 2 ** 20 ? `${whole(size / 1024)} KiB` : `${(size / 2 ** 20).toFixed(1)} MiB`;

/** A state or a row. */
function shownValue({ json, size, is_cut, problem }, isFlat) {
  if (problem) return callout("bad", "This cannot be shown", problem);
  return [is_cut && h("p.note.cut", `Only the start is shown, of ${bytes(size)} in all.`), jsonText(json, isFlat)];
}
