/** The text on the page, in which each word lights up as it is played. */
export class Caption {
  #element;
  #characters;
  #unmarkedText;
  #markedUntil = 0;
  #words = [];
  #startedWords = 0;

  constructor(element, text) {
    this.#element = element;
    // The server counts code points, where a JavaScript string counts UTF-16 units.
    this.#characters = [...text];
    this.#unmarkedText = new Text(text);
    element.replaceChildren(this.#unmarkedText);
    element.scrollTop = 0;
    element.scrollIntoView({ block: "nearest" });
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

  highlight(playedS) {
    while (this.#words[this.#startedWords]?.startS < playedS) {
      this.unlight();
      const { span } = this.#words[this.#startedWords];
      this.#startedWords += 1;
      span.className = "now";
      this.#scrollTo(span);
    }
  }

  unlight() {
    const litWord = this.#words[this.#startedWords - 1];
    if (litWord) litWord.span.className = "said";
  }

  /** Scrolls the text's own box, and leaves the page where its reader has put it. */
  #scrollTo(span) {
    const middle = (this.#element.clientHeight - span.offsetHeight) / 2;
    this.#element.scrollTop = span.offsetTop - middle;
  }
}
