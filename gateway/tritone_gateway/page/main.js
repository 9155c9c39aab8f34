import { race, showLanes } from "./race.js";
import { Player, Track, draw } from "./sound.js";

const $ = (id) => document.getElementById(id);
let stop = () => {};

async function listVoices() {
  $("problem").textContent = "";
  const response = await fetch("v1/voices", { headers: { authorization: `Bearer ${$("key").value}` } });
  const body = await response.json();
  if (!response.ok) throw new Error(body.detail);
  $("voice").replaceChildren(...body.voices.map((voice) => new Option(voice.name)));
}

function complain(error) {
  $("problem").textContent = error.message;
}

function speak() {
  stop();
  $("problem").textContent = "";
  const characters = [...$("text").value]; // the server counts code points
  const url = new URL(`v1/stream?token=${encodeURIComponent($("key").value)}`, location);
  url.protocol = url.protocol.replace("http", "ws");
  const [socket, player, track, words] = [new WebSocket(url), new Player(), new Track(), []];
  let [sent, shown, done, stopped] = [0, 0, false, false];
  const rest = new Text(characters.join(""));
  $("words").replaceChildren(rest);
  stop = () => {
    stopped = true;
    socket.close();
    player.close();
  };

  socket.onopen = () => {
    sent = performance.now();
    const start = { type: "start", voice: $("voice").value || null };
    for (const message of [start, { type: "text", text: characters.join("") }, { type: "end" }]) {
      socket.send(JSON.stringify(message));
    }
  };
  socket.onclose = () => {
    if (!done && !stopped) complain(new Error("The connection closed. Is the API key right?"));
    done = true;
  };
  socket.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    if (message.type === "audio") {
      if (!track.seconds) $("first").textContent = `${Math.round(performance.now() - sent)} ms`;
      player.play(track.add(Uint8Array.from(atob(message.audio), (byte) => byte.charCodeAt(0))));
    }
    for (const word of message.words ?? []) {
      const span = Object.assign(document.createElement("span"), { textContent: word.text });
      rest.before(characters.slice(shown, word.start_char).join(""), span);
      words.push({ span, start: word.start_s });
      shown = word.end_char;
    }
    if (message.words) rest.data = characters.slice(shown).join("");
    if (message.type === "error") complain(message);
    if (message.reason === "runaway") complain(new Error("The speech was cut short."));
    done ||= message.type === "done" || message.type === "error";
  };

  (function frame() {
    if (stopped) return;
    const played = player.played;
    const over = done && played >= track.seconds - 0.001;
    draw($("wave"), track, { played, span: Math.max(track.seconds, 2) });
    words.forEach(({ span, start }, i) => {
      const passed = over || played >= (words[i + 1]?.start ?? Infinity);
      span.className = passed ? "said" : played > start ? "now" : "";
    });
    if (over) stop();
    else requestAnimationFrame(frame);
  })();
}

$("speak").onclick = speak;
$("stop").onclick = () => stop();
$("key").onchange = () => listVoices().catch(complain);
$("race").onclick = async () => {
  stop();
  $("race").disabled = true;
  const runs = Math.min(Math.max($("runs").valueAsNumber || 1, 1), 20);
  await race($("text").value, { key: $("key").value, voice: $("voice").value }, runs).catch(complain);
  $("race").disabled = false;
};
showLanes({});
listVoices().catch(complain);
