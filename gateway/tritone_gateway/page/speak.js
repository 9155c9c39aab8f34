// Speaks one text over Tritone's own WebSocket, and shows its waveform and words as they play.
import { Player, Track, draw } from "./sound.js";

const MIN_WAVEFORM_SPAN_S = 2;

/** The text on the page, in which each word lights up as it is played. */
class Caption {
  #characters;
  #unmarkedText;
  #markedUntil = 0;
  #words = [];

  constructor(element, text) {
    // The server counts code points, where a JavaScript string counts UTF-16 units.
    this.#characters = [...text];
    this.#unmarkedText = new Text(text);
    element.replaceChildren(this.#unmarkedText);
  }

  /** Puts each word in a span of its own. All text stays text, and is never read as HTML. */
  addWords(words) {
    for (const word of words) {
      const gap = this.#characters.slice(this.#markedUntil, word.start_char).join("");
      const span = document.createElement("span");
      span.textContent = word.text;
      this.#unmarkedText.before(gap, span);

      this.#words.push({ span, startS: word.start_s });
      this.#markedUntil = word.end_char;
    }
    this.#unmarkedText.data = this.#characters.slice(this.#markedUntil).join("");
  }

  highlight(playedS, finished) {
    for (const [index, word] of this.#words.entries()) {
      const stopS = this.#words[index + 1]?.startS ?? Infinity;
      if (finished || playedS >= stopS) {
        word.span.className = "said";
      } else if (playedS > word.startS) {
        word.span.className = "now";
      } else {
        word.span.className = "";
      }
    }
  }
}

/** One text, from its request until it has been played or stopped. Making one starts it. */
export class Utterance {
  #player = new Player();
  #track = new Track();
  #caption;
  #socket;
  #showProblem;
  #sentAtMs = 0;
  #turnEnded = false;
  #stopped = false;

  constructor({ text, voice, key }, showProblem) {
    this.#showProblem = showProblem;
    this.#caption = new Caption(document.getElementById("words"), text);

    // A browser cannot give a WebSocket headers, so the key goes in the query.
    const url = new URL(`v1/stream?token=${encodeURIComponent(key)}`, location);
    url.protocol = url.protocol.replace("http", "ws");
    this.#socket = new WebSocket(url);
    this.#socket.onopen = () => this.#sendTurn(text, voice);
    this.#socket.onmessage = (event) => this.#onMessage(JSON.parse(event.data));
    this.#socket.onclose = () => this.#onClose();

    this.#animate();
  }

  stop() {
    this.#stopped = true;
    this.#socket.close();
    this.#player.close();
  }

  #sendTurn(text, voice) {
    this.#sentAtMs = performance.now();
    this.#socket.send(JSON.stringify({ type: "start", voice: voice || null }));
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
        this.#turnEnded = true;
        if (message.reason === "runaway") this.#showProblem("The speech was cut short.");
        break;
      case "error":
        this.#turnEnded = true;
        this.#showProblem(message.message);
        break;
    }
  }

  #onAudio(base64) {
    if (this.#track.durationS === 0) {
      const firstAudioMs = Math.round(performance.now() - this.#sentAtMs);
      document.getElementById("first").textContent = `${firstAudioMs} ms`;
    }
    const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
    const samples = this.#track.add(bytes);
    this.#player.play(samples);
  }

  #onClose() {
    // A browser does not say why a WebSocket was refused, and a wrong key is the likeliest cause.
    if (!this.#turnEnded && !this.#stopped) {
      this.#showProblem("The connection closed. Is the API key right?");
    }
    this.#turnEnded = true;
  }

  #animate() {
    if (this.#stopped) return;

    const playedS = this.#player.playedS;
    const durationS = this.#track.durationS;
    const finished = this.#turnEnded && playedS >= durationS - 0.001;
    const spanS = Math.max(durationS, MIN_WAVEFORM_SPAN_S);
    draw(document.getElementById("wave"), this.#track, { spanS, playedS });
    this.#caption.highlight(playedS, finished);

    if (finished) {
      this.stop();
    } else {
      requestAnimationFrame(() => this.#animate());
    }
  }
}
