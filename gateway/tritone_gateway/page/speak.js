// Speaks one text over Tritone's own WebSocket, and shows its waveform and words as they play.
import { Caption } from "./caption.js";
import { asSentence, ask } from "./server.js";
import { Player, Track, draw, wavFile } from "./sound.js";

const MIN_WAVEFORM_SPAN_S = 2;

const firstAudioFigure = document.getElementById("first");
const waveCanvas = document.getElementById("wave");
const wordsBox = document.getElementById("words");

/** Removes what the last speech left on the page. */
export function clearSpeech() {
  firstAudioFigure.textContent = "–";
  wordsBox.replaceChildren();
  draw(waveCanvas, new Track(), { spanS: MIN_WAVEFORM_SPAN_S });
}

/** One text, from its request until it has been played or stopped. Making one starts it. */
export class Utterance {
  #player = new Player();
  #track = new Track();
  #pcmParts = [];
  #caption;
  #socket;
  #key;
  #listener;
  #sentAtMs = null;
  #turnEnded = false;
  #stopped = false;

  /** The listener has `onProblem`, which takes a message, and `onComplete`. */
  constructor({ text, options, key }, listener) {
    this.#key = key;
    this.#listener = listener;
    this.#caption = new Caption(wordsBox, text);

    // A browser cannot give a WebSocket headers, so the key goes in the query.
    const url = new URL(`v1/stream?token=${encodeURIComponent(key)}`, location);
    url.protocol = url.protocol.replace("http", "ws");
    this.#socket = new WebSocket(url);
    this.#socket.onopen = () => this.#sendTurn(text, options);
    this.#socket.onmessage = (event) => this.#onMessage(JSON.parse(event.data));
    this.#socket.onclose = () => this.#onClose();

    this.#animate();
  }

  stop() {
    this.#stopped = true;
    this.#socket.close();
    this.#player.close();
    this.#caption.unlight();
  }

  asWav() {
    return wavFile(this.#pcmParts);
  }

  #sendTurn(text, options) {
    this.#sentAtMs = performance.now();
    this.#socket.send(JSON.stringify({ type: "start", ...options }));
    this.#socket.send(JSON.stringify({ type: "text", text }));
    this.#socket.send(JSON.stringify({ type: "end" }));
  }

  #onMessage(message) {
    switch (message.type) {
      case "words":
        this.#caption.addWords(message.words);
        break;
      case "audio":
        this.#onAudio(message.audio);
        break;
      case "done":
        this.#onDone(message.reason);
        break;
      case "error":
        this.#fail(asSentence(message.message));
        break;
    }
  }

  #onAudio(base64) {
    if (this.#track.durationS === 0) {
      firstAudioFigure.textContent = `${Math.round(performance.now() - this.#sentAtMs)} ms`;
    }
    const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
    this.#pcmParts.push(bytes);
    this.#player.play(this.#track.add(bytes));
  }

  #onDone(reason) {
    if (reason !== "complete") {
      this.#fail("The speech was cut short.");
    } else if (this.#track.durationS === 0) {
      this.#fail("That text has nothing to say.");
    } else {
      this.#turnEnded = true;
      this.#listener.onComplete();
    }
  }

  async #onClose() {
    if (this.#turnEnded || this.#stopped) return;

    const wasOpen = this.#sentAtMs !== null;
    const cause = wasOpen ? "The connection to the server was lost." : await this.#whyRefused();
    if (!this.#stopped) this.#fail(cause);
  }

  /** A browser does not say why a WebSocket failed, so this asks again by HTTP. */
  async #whyRefused() {
    try {
      await ask("v1/model", this.#key);
    } catch (error) {
      return error.message;
    }
    return "The server answers, but its WebSocket did not open. A proxy may be in the way.";
  }

  #fail(message) {
    this.#turnEnded = true;
    this.#listener.onProblem(message);
  }

  #animate() {
    if (this.#stopped) return;

    const playedS = this.#player.playedS;
    const durationS = this.#track.durationS;
    const spanS = Math.max(durationS, MIN_WAVEFORM_SPAN_S);
    draw(waveCanvas, this.#track, { spanS, playedS });
    this.#caption.highlight(playedS);

    if (this.#turnEnded && playedS >= durationS - 0.001) {
      this.stop();
    } else {
      requestAnimationFrame(() => this.#animate());
    }
  }
}
