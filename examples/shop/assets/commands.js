// Sends commands to the shop: each takes effect at most once, and none overtakes another.

const TRIES = 3;
const [PAUSE, TIME_LIMIT] = [1000, 10_000];

export const token = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

// Gives the receipt, or throws the shop's problem: an `error` and a `message`.
export async function send(method, path, { body, version } = {}) {
  const headers = { "Content-Type": "application/json", "Idempotency-Key": token() };
  if (version !== undefined) headers["If-Match"] = `"${version}"`;

  // The key makes it safe to repeat a command whose answer was lost. A 502 is a proxy's word for that.
  for (let tries = 1; ; tries++) {
    const request = { method, headers, body: JSON.stringify(body), signal: AbortSignal.timeout(TIME_LIMIT) };
    const response = await fetch(path, request).catch(() => null);
    const answer = await response?.json().catch(() => null);
    if (answer && response.ok) return answer;
    if (answer && response.status < 502) throw answer;
    if (tries === TRIES) throw answer ?? { message: "the shop cannot be reached, so that may not have been done" };
    await new Promise((resolve) => setTimeout(resolve, PAUSE));
  }
}

// Gives a function that runs tasks one after another. When one fails, those that wait behind it fail
// too, because they counted on it: nobody pays for a line whose removal was lost.
export function queue() {
  let last = Promise.resolve();
  return (task) => {
    const mine = (last = last.then(task, (problem) => Promise.reject({ ...problem, hasDropped: true })));
    mine.catch(() => last === mine && (last = Promise.resolve()));
    return mine;
  };
}
