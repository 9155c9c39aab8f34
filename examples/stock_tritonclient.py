"""Streams a sentence to Tritone a word at a time, with nothing but `tritonclient` and numpy.

tritone serve &
python examples/stock_tritonclient.py [HOST:PORT] [OUT.wav]
"""

import json
import queue
import random
import sys
import time
import wave

import numpy as np
import tritonclient.grpc as triton

SENTENCE = "Your table by the window is ready, and the waiter will be with you in a moment."


def tensor(name: str, text: str) -> triton.InferInput:
    return triton.InferInput(name, [1, 1], "BYTES").set_data_from_numpy(
        np.array([[text.encode()]], object)
    )


def main(url: str = "localhost:8001", path: str = "stock.wav") -> None:
    words, sent = SENTENCE.split(), 0
    sequence = random.getrandbits(62) + 1  # all of a server's callers share one space of ids
    responses: queue.Queue = queue.Queue()
    with triton.InferenceServerClient(url) as client:
        client.start_stream(lambda result, error: responses.put((sent, result, error)))
        for i, word in enumerate(words):
            inputs = [tensor("TEXT", word + " ")]
            if i == 0:
                inputs.append(tensor("OPTIONS", json.dumps({"voice": "default"})))
            sent += 1
            client.async_stream_infer(
                "tts",
                inputs,
                sequence_id=sequence,
                sequence_start=i == 0,
                sequence_end=sent == len(words),
            )
            time.sleep(0.15)  # an LLM, writing

        # All audio answers the first request. Its last response holds the end event, or an error.
        audio, ended = [], False
        while not ended:
            sent_by_then, result, error = responses.get(timeout=60)
            if error:
                sys.exit(str(error))
            if not audio:
                print(f"First audio after {sent_by_then} of {len(words)} words")
            audio.append(result.as_numpy("AUDIO"))
            events = result.as_numpy("EVENTS")
            for event in [] if events is None else json.loads(events[0]):
                print(event)
                ended = event["type"] == "end"

    with wave.open(path, "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(2)
        file.setframerate(int(result.as_numpy("SAMPLE_RATE")[0]))
        file.writeframes(np.concatenate(audio).tobytes())


if __name__ == "__main__":
    main(*sys.argv[1:])
