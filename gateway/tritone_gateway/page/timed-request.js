// Asks an OpenAI-compatible endpoint for speech, and times its first audible audio.
import { causeOf, keyHeaders } from "./server.js";
import { AUDIBLE_PEAK, SAMPLE_RATE, Track } from "./sound.js";

const TIMEOUT_S = 60;
const ENOUGH_AUDIO_S = 30;

// Any of these would be loud noise if it were taken for samples, and so would win.
const OTHER_TYPE = /^text\/|json|xml|^audio\/(mpeg|mp3|mp4|ogg|opus|aac|flac)/;
const OTHER_CONTENT = /^(\s*(\{\s*"|<!|<html|<\?xml)|RIFF|ID3|OggS|fLaC)/i;

/**
 * Returns the `track`, and `audibleMs`, which is when a player would make its first sound.
 * An error that it throws says in plain words what went wrong.
 */
export async function timeRequest(endpoint, text, stopSignal) {
  const url = speechUrl(endpoint.url);
  const headers = { "content-type": "application/json", ...keyHeaders(endpoint.key) };
  const body = JSON.stringify({ input: text, ...endpoint.fields, response_format: "pcm" });

  const finished = new AbortController();
  const timeout = AbortSignal.timeout(1000 * TIMEOUT_S);
  const signal = AbortSignal.any([stopSignal, finished.signal, timeout]);
  const startedAtMs = performance.now();
  try {
    // A redirect would take the text, and perhaps the key, to an address that the user never gave.
    const response = await fetch(url, { method: "POST", headers, body, signal, redirect: "error" });
    await checkAnswer(response);
    return await listen(response, startedAtMs);
  } catch (error) {
    throw inPlainWords(error);
  } finally {
    finished.abort();
  }
}

/** A browser would take an address with no scheme for a path on this page's own server. */
function speechUrl(baseUrl) {
  if (!/^https?:\/\/[^/]/i.test(baseUrl) || !URL.canParse(baseUrl)) {
    throw new Error("its base URL must start with https:// or http://, so nothing was sent");
  }
  const url = new URL(baseUrl);
  url.pathname = `${url.pathname.replace(/\/+$/, "")}/audio/speech`;
  return url;
}

async function checkAnswer(response) {
  if (!response.ok) throw new Error(await causeOf(response));

  const type = response.headers.get("content-type") ?? "";
  if (OTHER_TYPE.test(type)) throw new Error(`it sent ${type.split(";")[0]}, and not PCM audio`);
}

/** A player starts each part when it has come and the part before has ended. Silence takes time. */
async function listen(response, startedAtMs) {
  const reader = response.body.getReader();
  const track = new Track();
  let playedUntilMs = 0;
  let audibleMs = null;

  while (track.durationS < ENOUGH_AUDIO_S) {
    const { done, value } = await reader.read();
    if (done) break;
    const playsAtMs = Math.max(performance.now() - startedAtMs, playedUntilMs);
    if (track.durationS === 0) checkContent(value);

    const samples = track.add(value);
    const firstSound = samples.findIndex((sample) => Math.abs(sample) >= AUDIBLE_PEAK);
    if (firstSound >= 0) audibleMs ??= playsAtMs + (1000 * firstSound) / SAMPLE_RATE;
    playedUntilMs = playsAtMs + (1000 * samples.length) / SAMPLE_RATE;
  }

  if (audibleMs === null) throw new Error("it sent no audible audio");
  return { audibleMs, track };
}

function checkContent(firstBytes) {
  const start = String.fromCharCode(...firstBytes.slice(0, 32));
  if (OTHER_CONTENT.test(start)) throw new Error("what it sent is not PCM audio");
}

function inPlainWords(error) {
  if (error.name === "TimeoutError") return new Error(`it took over ${TIMEOUT_S} s`);
  if (error instanceof TypeError) {
    // A browser gives no more than this for any failure of the network.
    return new Error("it could not be reached, broke off, or does not allow this page's origin");
  }
  return error;
}
