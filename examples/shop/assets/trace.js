// The chart of the revenue that this tab has been shown, five times a second for a minute.

import { $ } from "./draw.js";

const [STEP, FEWEST, MOST] = [200, 75, 300];
let revenue, samples;

// Without a figure the chart stands still, and the next figure starts it afresh.
export function trace(figure) {
  if (!revenue) samples = [];
  revenue = figure;
}

setInterval(() => {
  if (!revenue) return;
  do samples.push(revenue); while (samples.length < FEWEST);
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
}, STEP);
