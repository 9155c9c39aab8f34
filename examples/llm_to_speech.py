"""Speaks a small LLM's answer while it is being written.

    python llm_to_speech.py QUESTION [HOST:PORT] | aplay -f S16_LE -r 22050

It needs `transformers` and torch. Any iterable of strings can stand in for the tokens, such as the
stream of another LLM.
"""

import sys
import threading
from collections.abc import Iterator

from transformers import TextIteratorStreamer, pipeline

from tritone import Client


def answer_tokens(question: str) -> Iterator[str]:
    """Starts the LLM on a thread, and returns its answer piece by piece."""
    llm = pipeline("text-generation", "HuggingFaceTB/SmolLM2-135M-Instruct")
    streamer = TextIteratorStreamer(llm.tokenizer, skip_prompt=True, skip_special_tokens=True)
    chat = [{"role": "user", "content": question}]

    def generate() -> None:
        llm(chat, streamer=streamer, max_new_tokens=60)

    threading.Thread(target=generate).start()
    return streamer


def main(question: str, url: str = "localhost:8001") -> None:
    tokens = answer_tokens(question)
    with Client(url) as client, client.stream(tokens) as stream:
        for chunk in stream:
            # The audio goes to standard output, so the words are shown on standard error.
            sys.stdout.buffer.write(chunk.audio.tobytes())
            for word in chunk.words:
                print(word.text, end=" ", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
