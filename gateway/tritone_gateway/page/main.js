// Connects the page's controls to speaking, racing and the rest.
import { race, setUpRace } from "./race.js";
import { SNIPPETS } from "./snippets.js";
import { Utterance, clearSpeech } from "./speak.js";
import { VoiceMenus } from "./voices.js";

const MAX_RUNS = 20;

const byId = (id) => document.getElementById(id);
const menus = new VoiceMenus(byId("voice"), byId("language"));

let utterance = null;
let raceControl = null;

function readKey() {
  return byId("key").value.trim();
}

/** `options` has only what the user has chosen, under the names that every route uses. */
function readRequest() {
  const options = {};
  if (byId("voice").value) options.voice = byId("voice").value;
  if (byId("language").value) options.language = byId("language").value;

  const speed = byId("speed").valueAsNumber;
  if (!Number.isNaN(speed) && speed !== 1) options.speed = speed;
  return { text: byId("text").value, options, key: readKey() };
}

/** Shows a message, or hides the last one if this one is empty. */
function showProblem(message) {
  byId("problem").textContent = message;
}

/** Whether there is any text. If there is none, it says so. */
function checkText() {
  const hasText = byId("text").value.trim() !== "";
  showProblem(hasText ? "" : "Type some text first.");
  return hasText;
}

async function loadVoices() {
  showProblem("");
  try {
    await menus.load(readKey());
    byId("cloning").hidden = !menus.canClone;
  } catch (error) {
    showProblem(error.message);
  }
  showSnippet();
}

async function addVoice(event) {
  event.preventDefault();
  const { name, clip, transcript } = Object.fromEntries(new FormData(event.target));
  const button = event.target.querySelector("button");
  const news = byId("cloning-news");

  button.disabled = true;
  news.textContent = "Adding the voice…";
  try {
    await menus.add(name.trim(), clip, transcript.trim(), readKey());
    news.textContent = `Added ${name.trim()}, and chose it above.`;
  } catch (error) {
    news.textContent = error.message;
  }
  button.disabled = false;
  showSnippet();
}

function stopSpeaking() {
  utterance?.stop();
}

function speak() {
  stopSpeaking();
  stopRace();
  clearSpeech();
  byId("save").disabled = true;
  if (!checkText()) return;

  utterance = new Utterance(readRequest(), {
    onProblem: showProblem,
    onComplete: () => (byId("save").disabled = false),
  });
}

function save() {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(utterance.asWav());
  link.download = "speech.wav";
  link.click();
  URL.revokeObjectURL(link.href);
}

function showSnippet() {
  const write = SNIPPETS[byId("snippet-kind").value];
  byId("snippet").textContent = write(readRequest());
  byId("copy").textContent = "Copy";
}

async function copySnippet() {
  getSelection().selectAllChildren(byId("snippet"));
  try {
    await navigator.clipboard.writeText(byId("snippet").textContent);
    byId("copy").textContent = "Copied";
  } catch {
    byId("copy").textContent = "Selected"; // A page on plain HTTP may not use the clipboard.
  }
}

async function startRace() {
  stopSpeaking();
  if (!checkText()) return;
  const requestedRuns = Math.round(byId("runs").valueAsNumber) || 1;
  const runs = Math.min(Math.max(requestedRuns, 1), MAX_RUNS);

  raceControl = new AbortController();
  showRacing(true);
  try {
    await race(readRequest(), runs, raceControl.signal);
  } finally {
    showRacing(false);
  }
}

function stopRace() {
  raceControl?.abort();
}

function showRacing(isRacing) {
  byId("race").disabled = isRacing;
  byId("stop-race").disabled = !isRacing;
}

byId("speak").onclick = speak;
byId("stop").onclick = stopSpeaking;
byId("save").onclick = save;
byId("copy").onclick = copySnippet;
byId("race").onclick = startRace;
byId("stop-race").onclick = stopRace;
byId("key").onchange = loadVoices;
byId("new-voice").onsubmit = addVoice;
document.addEventListener("input", showSnippet);
document.addEventListener("change", showSnippet);

byId("snippet-kind").append(...Object.keys(SNIPPETS).map((kind) => new Option(kind)));
setUpRace();
loadVoices();
