import { Track, draw } from "./sound.js";
import { timeRequest } from "./timed-request.js";

/** One competitor in a race: an endpoint, the outcomes of its runs, and its row on the page. */
export class Lane {
  view = document.getElementById("lane").content.firstElementChild.cloneNode(true);
  name;
  failures = []; // This has the cause of each run that failed.
  #endpoint;
  #timesMs = []; // This has the time to audible audio of each run that succeeded.
  #track = new Track(); // It is from the last of those.

  /** An endpoint has a base `url`, a `key`, and the other `fields` of its requests. */
  constructor(name, endpoint) {
    this.name = name;
    this.#endpoint = endpoint;
    this.view.querySelector(".name").textContent = name;
  }

  /** It is a whole number, or null until a run has succeeded. */
  get medianMs() {
    const times = this.#timesMs.toSorted((a, b) => a - b);
    if (times.length === 0) return null;

    const middle = (times.length - 1) / 2;
    return Math.round((times[Math.floor(middle)] + times[Math.ceil(middle)]) / 2);
  }

  /** A run that the user has stopped counts for nothing. */
  async run(text, stopSignal) {
    try {
      const { audibleMs, track } = await timeRequest(this.#endpoint, text, stopSignal);
      this.#timesMs.push(Math.round(audibleMs));
      this.#track = track;
    } catch (error) {
      if (!stopSignal.aborted) this.failures.push(error.message);
    }
  }

  show(spanS, isWinner) {
    const waitS = (this.medianMs ?? 0) / 1000;
    draw(this.view.querySelector("canvas"), this.#track.fromFirstSound(), { spanS, waitS });

    this.view.classList.toggle("winner", isWinner);
    this.view.querySelector(".time").textContent = this.#describeMedian();
    this.view.querySelector(".spread").textContent = this.#describeTimes();
    this.view.querySelector(".failures").textContent = this.#describeFailures();
  }

  #describeMedian() {
    if (this.medianMs !== null) return `${this.medianMs} ms`;
    return this.failures.length ? "failed" : "";
  }

  #describeTimes() {
    const times = this.#timesMs;
    if (times.length === 0) return "";
    if (times.length === 1) return "1 run";
    return `median of ${times.length} runs, from ${Math.min(...times)} to ${Math.max(...times)} ms`;
  }

  #describeFailures() {
    if (this.failures.length === 0) return "";

    const runs = this.failures.length + this.#timesMs.length;
    const count = runs === 1 ? "The run" : `${this.failures.length} of ${runs} runs`;
    const causes = [...new Set(this.failures)].join("; ");
    return `${count} failed: ${causes}`;
  }
}
