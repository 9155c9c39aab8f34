// Sends one text to several endpoints in turn, and draws them on one time axis.
import { Lane } from "./lane.js";
import { urlOf } from "./server.js";

const OTHER_ENDPOINTS = 2;
const PAUSE_BETWEEN_REQUESTS_MS = 150;

// The axis is this many times the longest wait, so the waits are easy to compare.
const SPAN_PER_WAIT = 2.5;
const MIN_SPAN_S = 0.5;

const verdict = document.getElementById("verdict");

/** Adds the forms for other endpoints, and shows this server's lanes before any race. */
export function setUpRace() {
  const form = document.getElementById("other").content;
  for (let count = 0; count < OTHER_ENDPOINTS; count++) {
    document.getElementById("others").append(form.cloneNode(true));
  }
  createLanes({});
}

/**
 * Races the text a number of times. `key` and `options` are for this server alone.
 * Only one request is ever open, because two addresses can lead to the same server.
 */
export async function race({ text, key, options }, runs, stopSignal) {
  const lanes = createLanes({ key, options });
  for (const [run, lane] of turns(lanes, runs)) {
    verdict.textContent = `Run ${run} of ${runs}: ${lane.name}…`;
    await sleep(PAUSE_BETWEEN_REQUESTS_MS);
    await lane.run(text, stopSignal);
    showLanes(lanes, null);
    if (stopSignal.aborted) break;
  }

  const ranking = lanes.filter((lane) => lane.medianMs !== null);
  ranking.sort((a, b) => a.medianMs - b.medianMs);
  const hasWinner = ranking.length > 1 && ranking[0].medianMs < ranking[1].medianMs;
  showLanes(lanes, hasWinner ? ranking[0] : null);
  verdict.textContent = (stopSignal.aborted ? "Stopped. " : "") + describeRanking(ranking);
}

/** Yields the number of each run with each of its lanes. Each run starts with another lane. */
function* turns(lanes, runs) {
  for (let run = 0; run < runs; run++) {
    for (let place = 0; place < lanes.length; place++) {
      yield [run + 1, lanes[(run + place) % lanes.length]];
    }
  }
}

function describeRanking([first, second]) {
  if (!first) return "No lane made any audio.";
  if (!second) return `Only “${first.name}” made any audio.`;

  const marginMs = second.medianMs - first.medianMs;
  if (marginMs === 0) return `“${first.name}” and “${second.name}” are level.`;

  const ratio = (second.medianMs / Math.max(first.medianMs, 1)).toFixed(1);
  const doubt = first.failures.length ? `, though ${first.failures.length} of its runs failed` : "";
  return `“${first.name}” wins by ${marginMs} ms (${ratio}× sooner)${doubt}.`;
}

/** Puts new lanes on the page: two for this server, and one for each endpoint that has a URL. */
function createLanes({ key, options }) {
  const url = urlOf("v1");
  const lanes = [
    new Lane("This server, streaming", { url, key, fields: options }),
    new Lane("This server, as a whole file", { url, key, fields: { ...options, stream: false } }),
  ];
  for (const form of document.querySelectorAll("#others .other")) {
    const endpoint = readEndpoint(form);
    if (endpoint.url) lanes.push(new Lane(endpoint.url, endpoint));
  }

  document.getElementById("lanes").replaceChildren(...lanes.map((lane) => lane.view));
  return lanes;
}

function showLanes(lanes, winner) {
  const longestWaitS = Math.max(...lanes.map((lane) => lane.medianMs ?? 0)) / 1000;
  const spanS = Math.max(SPAN_PER_WAIT * longestWaitS, MIN_SPAN_S);
  for (const lane of lanes) {
    lane.show(spanS, lane === winner);
  }
}

function readEndpoint(form) {
  const read = (name) => form.querySelector(`[name=${name}]`).value.trim();
  const fields = { model: read("model"), voice: read("voice") };
  return { url: read("url"), key: read("key"), fields };
}

function sleep(durationMs) {
  return new Promise((resolve) => setTimeout(resolve, durationMs));
}
