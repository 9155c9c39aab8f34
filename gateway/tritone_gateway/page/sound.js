// Keeps, plays, saves and draws 16-bit mono audio at 24 kHz.

export const SAMPLE_RATE = 24000;
export const AUDIBLE_PEAK = 260 / 32768; // -42 dBFS, as in Tritone's own benchmarks
const PEAKS_PER_SECOND = 100;
const SAMPLES_PER_PEAK = SAMPLE_RATE / PEAKS_PER_SECOND;

// Audio is scheduled at least this far ahead, so that its start is not cut off.
const PLAYBACK_LEAD_S = 0.02;

/** The outline of some audio, which grows as the audio arrives. */
export class Track {
  /** The loudest sample of each 10 ms. */
  peaks = [];
  #sampleCount = 0;
  #leftoverByte = new Uint8Array();

  get durationS() {
    return this.#sampleCount / SAMPLE_RATE;
  }

  /** Adds bytes of PCM, which may stop inside a sample. Returns the whole samples as floats. */
  add(bytes) {
    const samples = this.#decode(bytes);
    for (const sample of samples) {
      const index = Math.floor(this.#sampleCount / SAMPLES_PER_PEAK);
      this.peaks[index] = Math.max(this.peaks[index] ?? 0, Math.abs(sample));
      this.#sampleCount += 1;
    }
    return samples;
  }

  /** Returns the outline without its opening silence. It is only for drawing. */
  fromFirstSound() {
    const outline = new Track();
    outline.peaks = this.peaks.slice(this.peaks.findIndex((peak) => peak >= AUDIBLE_PEAK));
    return outline;
  }

  /** Returns the loudest sample between two times, or null if the audio ends before them. */
  peakBetween(startS, stopS) {
    const peaks = this.peaks.slice(startS * PEAKS_PER_SECOND, stopS * PEAKS_PER_SECOND + 1);
    return peaks.length ? Math.max(...peaks) : null;
  }

  #decode(bytes) {
    const joined = new Uint8Array(this.#leftoverByte.length + bytes.length);
    joined.set(this.#leftoverByte);
    joined.set(bytes, this.#leftoverByte.length);

    const count = Math.floor(joined.length / 2);
    this.#leftoverByte = joined.slice(2 * count);

    const integers = new Int16Array(joined.buffer, 0, count);
    return Float32Array.from(integers, (sample) => sample / 32768);
  }
}

/** A player that queues each chunk of samples straight after the one before. */
export class Player {
  #context = new AudioContext({ sampleRate: SAMPLE_RATE });
  #queuedUntilS = 0; // This is on the context's clock.
  #receivedS = 0;

  get playedS() {
    const bufferedS = Math.max(this.#queuedUntilS - this.#context.currentTime, 0);
    return Math.max(this.#receivedS - bufferedS, 0);
  }

  play(samples) {
    if (samples.length === 0) return;

    const buffer = new AudioBuffer({ length: samples.length, sampleRate: SAMPLE_RATE });
    buffer.copyToChannel(samples, 0);
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    source.connect(this.#context.destination);

    const startS = Math.max(this.#queuedUntilS, this.#context.currentTime + PLAYBACK_LEAD_S);
    source.start(startS);
    this.#queuedUntilS = startS + buffer.duration;
    this.#receivedS += buffer.duration;
  }

  close() {
    if (this.#context.state !== "closed") this.#context.close();
  }
}

/** Returns a WAV file that holds these arrays of PCM bytes. */
export function wavFile(pcmParts) {
  const dataBytes = pcmParts.reduce((total, part) => total + part.length, 0);
  const header = [
    "RIFF",
    Uint32Array.of(36 + dataBytes), // 36 bytes of the header come after this field.
    "WAVEfmt ",
    Uint32Array.of(16), // the size of the three arrays below
    Uint16Array.of(1, 1), // PCM, in one channel
    Uint32Array.of(SAMPLE_RATE, 2 * SAMPLE_RATE), // samples and bytes a second
    Uint16Array.of(2, 16), // bytes and bits a sample
    "data",
    Uint32Array.of(dataBytes),
  ];
  return new Blob([...header, ...pcmParts], { type: "audio/wav" });
}

/**
 * Draws a grey wait of `waitS`, and then the track, on a canvas that is `spanS` seconds wide.
 * The track is solid as far as `playedS`, and faint after that.
 */
export function draw(canvas, track, { spanS, waitS = 0, playedS = Infinity }) {
  // Setting a canvas's size also clears it.
  const width = canvas.clientWidth * devicePixelRatio;
  const height = canvas.clientHeight * devicePixelRatio;
  canvas.width = width;
  canvas.height = height;

  const pen = canvas.getContext("2d");
  const secondsPerPixel = spanS / width;
  const waitWidth = waitS / secondsPerPixel;
  pen.fillStyle = "#8888";
  pen.fillRect(0, 0, waitWidth, height);

  const barSpacing = 3 * devicePixelRatio;
  pen.fillStyle = getComputedStyle(canvas).color;
  for (let x = waitWidth; x < width; x += barSpacing) {
    const startS = (x - waitWidth) * secondsPerPixel;
    const peak = track.peakBetween(startS, startS + barSpacing * secondsPerPixel);
    if (peak === null) break;

    // The square root keeps quiet speech visible.
    const barHeight = Math.max(Math.sqrt(peak) * height * 0.95, 1);
    pen.globalAlpha = startS <= playedS ? 1 : 0.3;
    pen.fillRect(x, (height - barHeight) / 2, barSpacing * 0.7, barHeight);
  }
}
