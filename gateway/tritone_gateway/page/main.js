// Connects the page's controls to speaking and racing.
import { race, setUpRace } from "./race.js";
import { Utterance } from "./speak.js";

const MAX_RUNS = 20;

const textBox = document.getElementById("text");
const voiceMenu = document.getElementById("voice");
const keyBox = document.getElementById("key");
const runsBox = document.getElementById("runs");
const raceButton = document.getElementById("race");

let utterance = null;

function readRequest() {
  return { text: textBox.value, voice: voiceMenu.value, key: keyBox.value };
}

/** Shows a message, or hides the last one if this one is empty. */
function showProblem(message) {
  document.getElementById("problem").textContent = message;
}

async function listVoices() {
  showProblem("");
  try {
    const headers = { authorization: `Bearer ${keyBox.value}` };
    const response = await fetch("v1/voices", { headers });
    const body = await response.json();
    if (!response.ok) throw new Error(body.detail);

    const options = body.voices.map((voice) => new Option(voice.name));
    voiceMenu.replaceChildren(...options);
  } catch (error) {
    showProblem(error.message);
  }
}

function stopSpeaking() {
  utterance?.stop();
}

function speak() {
  stopSpeaking();
  showProblem("");
  utterance = new Utterance(readRequest(), showProblem);
}

async function startRace() {
  stopSpeaking();
  const requestedRuns = runsBox.valueAsNumber || 1;
  const runs = Math.min(Math.max(requestedRuns, 1), MAX_RUNS);

  raceButton.disabled = true;
  try {
    await race(readRequest(), runs);
  } catch (error) {
    showProblem(error.message);
  }
  raceButton.disabled = false;
}

document.getElementById("speak").onclick = speak;
document.getElementById("stop").onclick = stopSpeaking;
raceButton.onclick = startRace;
keyBox.onchange = listVoices;

setUpRace();
listVoices();
