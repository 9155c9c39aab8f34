"""Speaks a small LLM's answer while it is written.

    python llm_to_speech.py QUESTION [HOST:PORT] | aplay -f S16_LE -r 22050

It needs `transformers` and torch. Any iterable of strings can stand in for `tokens`, such as another LLM's stream.
"""

import sys
import threading
from collections.abc import Iterator

from transformers import TextIteratorStreamer, pipeline

from tritone import Client

llm = pipeline("text-generation", "HuggingFaceTB/SmolLM2-135M-Instruct")


def tokens(question: str) -> Iterator[str]:
    streamer = TextIteratorStreamer(llm.tokenizer, skip_prompt=True, skip_special_tokens=True)
    asked = {
        "text_inputs": [{"role": "user", "content": question}],
        "streamer": streamer,
        "max_new_tokens": 60,
    }
    threading.Thread(target=llm, kwargs=asked).start()
    return streamer


with Client(*sys.argv[2:]) as client, client.stream(tokens(sys.argv[1])) as stream:
    for chunk in stream:
        sys.stdout.buffer.write(chunk.audio.tobytes())
        print(
            *(word.text for word in chunk.words),
            end=" " * bool(chunk.words),
            file=sys.stderr,
            flush=True,
        )
