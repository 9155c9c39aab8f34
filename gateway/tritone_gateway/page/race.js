// Starts one text on every lane at the same moment, and draws each on a common time axis.
import { Track, draw } from "./sound.js";

const TIMEOUT_MS = 60000;
const copy = (id) => document.getElementById(id).content.firstElementChild.cloneNode(true);
const others = [copy("other"), copy("other")];
document.getElementById("others").append(...others);

export function showLanes(own) {
  const lanes = [
    { ...own, url: "v1", name: "This server, streaming" },
    { ...own, url: "v1", name: "This server, as a whole file", whole: true },
  ];
  for (const row of others) {
    const lane = Object.fromEntries([...row.querySelectorAll("input")].map((input) => [input.name, input.value.trim()]));
    if (lane.url) lanes.push({ ...lane, name: lane.url });
  }
  for (const lane of lanes) {
    Object.assign(lane, { view: copy("lane"), times: [] });
    lane.view.querySelector(".name").textContent = lane.name;
  }
  document.getElementById("lanes").replaceChildren(...lanes.map((lane) => lane.view));
  return lanes;
}

async function run(lane, input, started) {
  const response = await fetch(`${lane.url.replace(/\/+$/, "")}/audio/speech`, {
    method: "POST",
    headers: { "content-type": "application/json", ...(lane.key && { authorization: `Bearer ${lane.key}` }) },
    body: JSON.stringify({ input, model: lane.model, voice: lane.voice, response_format: "pcm" }),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (!response.ok) throw new Error(`${response.status} ${(await response.text()).slice(0, 200)}`);
  const arrive = (bytes) => {
    lane.wait ??= (performance.now() - started) / 1000;
    lane.track.add(bytes);
  };
  if (lane.whole) arrive(new Uint8Array(await response.arrayBuffer()));
  else for (let reader = response.body.getReader(), part; !(part = await reader.read()).done; ) arrive(part.value);
  if (!lane.track.seconds) throw new Error("no audio came");
  lane.times.push(1000 * lane.wait);
}

function show(lanes, elapsed) {
  const waitOf = (lane) => lane.wait ?? (lane.error ? 0 : elapsed);
  const span = Math.max(...lanes.map((lane) => waitOf(lane) + lane.track.seconds), 1);
  for (const lane of lanes) {
    draw(lane.view.querySelector("canvas"), lane.track, { wait: waitOf(lane), span });
    const times = lane.times.toSorted((a, b) => a - b).map(Math.round);
    const spread = `median ${times[(times.length - 1) >> 1]} ms, from ${times[0]} to ${times.at(-1)} in ${times.length} runs`;
    lane.view.querySelector(".time").textContent = lane.error ? "failed" : `${Math.round(1000 * waitOf(lane))} ms`;
    lane.view.querySelector(".spread").textContent = lane.error ?? (times.length ? spread : "");
  }
}

export async function race(text, own, runs) {
  const lanes = showLanes(own);
  for (let i = 0; i < runs; i++) {
    const started = performance.now();
    for (const lane of lanes) Object.assign(lane, { track: new Track(), wait: null, error: null });
    const redraw = () => show(lanes, (performance.now() - started) / 1000);
    const drawing = setInterval(redraw, 40);
    await Promise.all(lanes.map((lane) => run(lane, text, started).catch((error) => (lane.error = error.message))));
    clearInterval(drawing);
    redraw();
    if (i + 1 < runs) await new Promise((resume) => setTimeout(resume, 400));
  }
}
