// Sends one text to several endpoints at the same moment, and draws them on one time axis.
import { Track, draw } from "./sound.js";

const REQUEST_TIMEOUT_MS = 60000;
const REDRAW_INTERVAL_MS = 40;
const PAUSE_BETWEEN_RUNS_MS = 400;
const MIN_SPAN_S = 1;
const OTHER_ENDPOINTS = 2;

/** One competitor: an OpenAI-compatible endpoint, its present run, and its row on the page. */
class Lane {
  view = copyTemplate("lane");
  #endpoint;
  #waitsForWholeFile;
  #firstAudioTimesMs = []; // There is one for each run that has succeeded.

  // These describe the present run.
  #startedAtMs = 0;
  #track = new Track();
  #firstAudioS = null;
  #error = null;

  constructor(name, endpoint, { waitsForWholeFile = false } = {}) {
    this.#endpoint = endpoint;
    this.#waitsForWholeFile = waitsForWholeFile;
    this.view.querySelector(".name").textContent = name;
  }

  /** The time to first audio. Until that audio comes, it is the time so far. */
  get waitS() {
    if (this.#firstAudioS !== null) return this.#firstAudioS;
    if (this.#error !== null) return 0;
    return this.#elapsedS();
  }

  get endS() {
    return this.waitS + this.#track.durationS;
  }

  async run(text, startedAtMs) {
    this.#startedAtMs = startedAtMs;
    this.#track = new Track();
    this.#firstAudioS = null;
    this.#error = null;

    try {
      const response = await requestSpeech(this.#endpoint, text);
      await this.#readAudio(response);
      if (this.#track.durationS === 0) throw new Error("no audio came");
      this.#firstAudioTimesMs.push(Math.round(1000 * this.#firstAudioS));
    } catch (error) {
      this.#error = error.message;
    }
  }

  show(spanS) {
    const waitS = this.waitS;
    draw(this.view.querySelector("canvas"), this.#track, { spanS, waitS });

    const time = this.#error ? "failed" : `${Math.round(1000 * waitS)} ms`;
    this.view.querySelector(".time").textContent = time;
    this.view.querySelector(".spread").textContent = this.#error ?? this.#describeRuns();
  }

  async #readAudio(response) {
    if (this.#waitsForWholeFile) {
      this.#addAudio(new Uint8Array(await response.arrayBuffer()));
      return;
    }

    const reader = response.body.getReader();
    while (true) {
      const { done, value } = await reader.read();
      if (done) return;
      this.#addAudio(value);
    }
  }

  #addAudio(bytes) {
    this.#firstAudioS ??= this.#elapsedS();
    this.#track.add(bytes);
  }

  #elapsedS() {
    return (performance.now() - this.#startedAtMs) / 1000;
  }

  #describeRuns() {
    const times = this.#firstAudioTimesMs.toSorted((a, b) => a - b);
    if (times.length === 0) return "";

    const median = times[Math.floor((times.length - 1) / 2)];
    return `median ${median} ms, from ${times[0]} to ${times.at(-1)} in ${times.length} runs`;
  }
}

/** Adds the forms for other endpoints, and shows this server's lanes before any race. */
export function setUpRace() {
  for (let count = 0; count < OTHER_ENDPOINTS; count++) {
    document.getElementById("others").append(copyTemplate("other"));
  }
  createLanes({});
}

/** Races the text a number of times. `key` and `voice` are for this server alone. */
export async function race({ text, key, voice }, runs) {
  const lanes = createLanes({ key, voice });
  for (let run = 0; run < runs; run++) {
    if (run > 0) await sleep(PAUSE_BETWEEN_RUNS_MS);

    const startedAtMs = performance.now();
    const redrawing = setInterval(() => showLanes(lanes), REDRAW_INTERVAL_MS);
    await Promise.all(lanes.map((lane) => lane.run(text, startedAtMs)));
    clearInterval(redrawing);
    showLanes(lanes);
  }
}

/** Puts new lanes on the page: two for this server, and one for each endpoint that has a URL. */
function createLanes({ key, voice }) {
  const thisServer = { url: "v1", key, voice };
  const lanes = [
    new Lane("This server, streaming", thisServer),
    new Lane("This server, as a whole file", thisServer, { waitsForWholeFile: true }),
  ];
  for (const form of document.querySelectorAll("#others .other")) {
    const endpoint = readEndpoint(form);
    if (endpoint.url) lanes.push(new Lane(endpoint.url, endpoint));
  }

  document.getElementById("lanes").replaceChildren(...lanes.map((lane) => lane.view));
  return lanes;
}

function showLanes(lanes) {
  const spanS = Math.max(MIN_SPAN_S, ...lanes.map((lane) => lane.endS));
  for (const lane of lanes) {
    lane.show(spanS);
  }
}

function readEndpoint(form) {
  const endpoint = {};
  for (const input of form.querySelectorAll("input")) {
    endpoint[input.name] = input.value.trim();
  }
  return endpoint;
}

async function requestSpeech({ url, key, model, voice }, text) {
  const headers = { "content-type": "application/json" };
  if (key) headers.authorization = `Bearer ${key}`;

  const baseUrl = url.replace(/\/+$/, "");
  const response = await fetch(`${baseUrl}/audio/speech`, {
    method: "POST",
    headers,
    body: JSON.stringify({ input: text, model, voice, response_format: "pcm" }),
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
  });
  if (!response.ok) {
    const explanation = await response.text();
    throw new Error(`${response.status} ${explanation.slice(0, 200)}`);
  }
  return response;
}

function copyTemplate(id) {
  return document.getElementById(id).content.firstElementChild.cloneNode(true);
}

function sleep(durationMs) {
  return new Promise((resolve) => setTimeout(resolve, durationMs));
}
