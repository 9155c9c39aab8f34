"""Streams a sentence to Tritone a word at a time, with nothing but `tritonclient` and numpy.

Start a server, and then run it:

    tritone serve &
    python examples/stock_tritonclient.py [HOST:PORT] [OUT.wav]
"""

import json
import queue
import random
import sys
import time
import wave
from collections.abc import Iterator

import numpy as np
import tritonclient.grpc as triton

SENTENCE = "Your table by the window is ready, and the waiter will be with you in a moment."
WORDS = SENTENCE.split()


def text_tensor(name: str, text: str) -> triton.InferInput:
    tensor = triton.InferInput(name, [1, 1], "BYTES")
    tensor.set_data_from_numpy(np.array([[text.encode()]], dtype=object))
    return tensor


def send_word(client: triton.InferenceServerClient, sequence_id: int, index: int) -> None:
    """Sends one request of the sequence. The first also carries the options."""
    is_first = index == 0
    is_last = index == len(WORDS) - 1

    inputs = [text_tensor("TEXT", WORDS[index] + " ")]
    if is_first:
        inputs.append(text_tensor("OPTIONS", json.dumps({"voice": "default"})))
    client.async_stream_infer(
        "tts", inputs, sequence_id=sequence_id, sequence_start=is_first, sequence_end=is_last
    )


def read_events(result: triton.InferResult) -> list[dict]:
    tensor = result.as_numpy("EVENTS")
    if tensor is None:
        return []
    return json.loads(tensor[0])


def results_until_the_end(responses: queue.Queue) -> Iterator[triton.InferResult]:
    """All audio answers the first request. Its last response holds the end event, or an error."""
    while True:
        result, error = responses.get(timeout=60)
        if error:
            sys.exit(str(error))
        yield result
        if any(event["type"] == "end" for event in read_events(result)):
            return


def save(results: list[triton.InferResult], path: str) -> None:
    audio = np.concatenate([result.as_numpy("AUDIO") for result in results])
    sample_rate = int(results[-1].as_numpy("SAMPLE_RATE")[0])
    with wave.open(path, "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(2)
        file.setframerate(sample_rate)
        file.writeframes(audio.tobytes())


def main(url: str = "localhost:8001", path: str = "stock.wav") -> None:
    # All of a server's callers share one space of sequence ids, so choose one at random.
    sequence_id = random.getrandbits(62) + 1
    responses: queue.Queue = queue.Queue()

    with triton.InferenceServerClient(url) as client:
        client.start_stream(lambda result, error: responses.put((result, error)))

        words_before_audio = 0
        for index in range(len(WORDS)):
            if responses.empty():
                words_before_audio += 1
            send_word(client, sequence_id, index)
            time.sleep(0.15)  # This stands in for an LLM that is still writing.

        results = list(results_until_the_end(responses))

    print(f"First audio after {words_before_audio} of {len(WORDS)} words")
    for result in results:
        for event in read_events(result):
            print(event)
    save(results, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
