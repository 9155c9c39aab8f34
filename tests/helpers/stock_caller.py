"""A caller of `tts` that uses a stock `tritonclient`."""

import json
import queue
import random

import numpy as np
import tritonclient.grpc as triton

from tritone._speech import join_chunks, make_chunk


def as_input(name, value):
    """Bytes get the shape [1, 1]. Anything else keeps its own."""
    if isinstance(value, bytes):
        value = [[value]]
    array = np.array(value, object)
    return triton.InferInput(name, array.shape, "BYTES").set_data_from_numpy(array)


def events_of(result):
    events = result.as_numpy("EVENTS")
    return [] if events is None else json.loads(events[0])


class StockCaller:
    """A caller that uses none of our client. It speaks on one sequence at a time."""

    def __init__(self, url):
        self.inbox = queue.Queue()
        self.client = triton.InferenceServerClient(url)
        self.client.start_stream(lambda result, error: self.inbox.put((result, error)))
        self._sequence = 0

    def begin(self, end=False, **inputs):
        """Sends the first request of a new sequence."""
        self._sequence = random.getrandbits(60) + 1
        self.send(start=True, end=end, request_id="first", **inputs)

    def send(self, start=False, end=False, request_id="later", **inputs):
        self.client.async_stream_infer(
            "tts",
            [as_input(name, value) for name, value in inputs.items()],
            request_id=request_id,
            sequence_id=self._sequence,
            sequence_start=start,
            sequence_end=end,
            enable_empty_final_response=True,
        )

    def receive(self):
        """The first request's next chunk, and whether it is flagged final. Raises its error."""
        while True:
            result, error = self.inbox.get(timeout=60)
            if error:
                raise error

            response = result.get_response()
            if response.id == "first":
                rate = result.as_numpy("SAMPLE_RATE")[0]
                chunk = make_chunk(result.as_numpy("AUDIO"), rate, events_of(result))
                return chunk, response.parameters["triton_final_response"].bool_param
            assert not response.outputs, "a later request gets only an empty response"

    def receive_the_rest(self, *earlier_chunks):
        chunks = list(earlier_chunks)
        while True:
            chunk, final = self.receive()
            chunks.append(chunk)
            if final:
                return join_chunks(chunks)
