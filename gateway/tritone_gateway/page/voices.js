// Fills the menus of voices and languages from the server, and adds a voice to it.
import { ask } from "./server.js";

const LANGUAGE_NAMES = new Intl.DisplayNames(["en"], { type: "language" });

/** The two menus. Where each voice has a language of its own, a language narrows the voices. */
export class VoiceMenus {
  #voiceMenu;
  #languageMenu;
  #model = { presets: {}, can_clone: false };
  #names = [];

  constructor(voiceMenu, languageMenu) {
    this.#voiceMenu = voiceMenu;
    this.#languageMenu = languageMenu;
    languageMenu.onchange = () => this.#showVoices(voiceMenu.value);
  }

  get canClone() {
    return this.#model.can_clone;
  }

  async load(key) {
    const [model, listing] = await Promise.all([ask("v1/model", key), ask("v1/voices", key)]);
    this.#model = model;

    const languages = model.languages.map((code) => new Option(LANGUAGE_NAMES.of(code), code));
    fill(this.#languageMenu, [new Option("Automatic", ""), ...languages], this.#languageMenu.value);
    this.#setVoices(listing, this.#voiceMenu.value);
  }

  async add(name, clip, transcript, key) {
    const query = transcript ? `?${new URLSearchParams({ transcript })}` : "";
    const path = `v1/voices/${encodeURIComponent(name)}${query}`;
    this.#setVoices(await ask(path, key, { method: "PUT", body: clip }), name);
  }

  #setVoices(listing, chosen) {
    this.#names = listing.voices.map((voice) => voice.name);
    this.#showVoices(chosen);
  }

  #showVoices(chosen) {
    const language = this.#languageMenu.value;
    const speaksIt = (name) => !language || (this.#model.presets[name] ?? language) === language;
    const options = this.#names.filter(speaksIt).map((name) => new Option(name));
    fill(this.#voiceMenu, options, chosen);
  }
}

/** Chooses the first option, unless one has the value `chosen`. */
function fill(menu, options, chosen) {
  menu.replaceChildren(...options);
  if (options.some((option) => option.value === chosen)) menu.value = chosen;
}
