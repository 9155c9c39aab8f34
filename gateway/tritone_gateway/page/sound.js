// 16-bit samples at 24 kHz: keeping them, playing them, and drawing them.
export const RATE = 24000;
const BIN = RATE / 100;

export class Track {
  peaks = []; // of each 10 ms
  #samples = 0;
  #odd = new Uint8Array();

  // Takes bytes, which may stop inside a sample, and returns them as floats.
  add(bytes) {
    const joined = new Uint8Array(this.#odd.length + bytes.length);
    joined.set(this.#odd);
    joined.set(bytes, this.#odd.length);
    const count = joined.length >> 1;
    this.#odd = joined.slice(2 * count);
    const floats = Float32Array.from(new Int16Array(joined.buffer, 0, count), (sample) => sample / 32768);
    for (const sample of floats) {
      const bin = Math.floor(this.#samples++ / BIN);
      this.peaks[bin] = Math.max(this.peaks[bin] ?? 0, Math.abs(sample));
    }
    return floats;
  }

  get seconds() {
    return this.#samples / RATE;
  }
}

export class Player {
  #context = new AudioContext({ sampleRate: RATE });
  #until = 0;
  #given = 0;

  play(floats) {
    if (!floats.length) return;
    const buffer = new AudioBuffer({ length: floats.length, sampleRate: RATE });
    buffer.copyToChannel(floats, 0);
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    source.connect(this.#context.destination);
    this.#until = Math.max(this.#until, this.#context.currentTime + 0.02);
    source.start(this.#until);
    this.#until += buffer.duration;
    this.#given += buffer.duration;
  }

  get played() {
    return Math.max(this.#given - Math.max(this.#until - this.#context.currentTime, 0), 0);
  }

  close() {
    if (this.#context.state !== "closed") this.#context.close();
  }
}

// The canvas spans `span` seconds: a wait, and then the audio, which is solid as far as it has `played`.
export function draw(canvas, track, { wait = 0, played = Infinity, span }) {
  const width = (canvas.width = canvas.clientWidth * devicePixelRatio);
  const height = (canvas.height = canvas.clientHeight * devicePixelRatio);
  const pen = canvas.getContext("2d");
  const step = 3 * devicePixelRatio;
  pen.fillStyle = "#8888";
  pen.fillRect(0, 0, (wait / span) * width, height);
  pen.fillStyle = getComputedStyle(canvas).color;
  for (let x = (wait / span) * width; x < width; x += step) {
    const at = Math.max((x / width) * span - wait, 0);
    const peaks = track.peaks.slice(at * 100, (at + (step / width) * span) * 100 + 1);
    if (!peaks.length) break;
    const size = Math.max(Math.sqrt(Math.max(...peaks)) * height * 0.95, 1);
    pen.globalAlpha = at <= played ? 1 : 0.3;
    pen.fillRect(x, (height - size) / 2, step * 0.7, size);
  }
}
