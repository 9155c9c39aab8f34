"""Speaks down a telephone line in frames of 20 ms, until the listener barges in.

    python phone_call.py --barge-in 2.5 -o heard.ulaw

The line here is a file. With a provider's media stream, send each frame's base64 as it is, and on
a barge-in also tell the provider to clear what it has buffered. It needs `websockets`.
"""

import argparse
import asyncio
import base64
import json
import os
import time
from pathlib import Path
from typing import Any, BinaryIO

from websockets.asyncio.client import ClientConnection, connect

FRAME_MS = 20
ANSWER = (
    "Thank you for calling. Your parcel left our depot this morning, "
    "and the driver expects to reach you before noon tomorrow."
)


class Turn:
    """One answer of the agent, from its text to the line."""

    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket
        self._frames: asyncio.Queue[bytes | None] = asyncio.Queue()  # None is the end.
        self._played_frames = 0

    async def write(self, text: str) -> None:
        """Sends the text a word at a time, as an LLM writes it."""
        await self._send(type="start", format="mulaw", frame_ms=FRAME_MS)
        for word in text.split():
            await self._send(type="text", text=f"{word} ")
            await asyncio.sleep(0.03)
        await self._send(type="end")

    async def receive(self) -> str:
        """Queues the frames, which come faster than they play. Returns the text that was heard."""
        async for frame in self._socket:
            match json.loads(frame):
                case {"type": "audio", "audio": audio}:
                    self._frames.put_nowait(base64.b64decode(audio))
                case {"type": "done"}:
                    self._frames.put_nowait(None)
                case {"type": "cancelled", "heard": heard}:
                    return heard
                case {"type": "error", "message": message}:
                    raise RuntimeError(message)
        raise ConnectionError("the gateway closed the socket")

    async def play(self, line: BinaryIO) -> None:
        """Gives the line one frame every 20 ms."""
        due_at = 0.0
        while frame := await self._frames.get():
            line.write(frame)
            self._played_frames += 1
            due_at = max(due_at, time.monotonic() - FRAME_MS / 1000) + FRAME_MS / 1000
            await asyncio.sleep(due_at - time.monotonic())

    async def cancel(self) -> None:
        """Stops the speech, and asks how much was heard. A turn that has ended answers too."""
        await self._send(type="cancel", played_s=self._played_frames * FRAME_MS / 1000)

    async def _send(self, **message: Any) -> None:
        await self._socket.send(json.dumps(message))


async def speak(socket: ClientConnection, line: BinaryIO, barge_in_s: float) -> str:
    """Returns what belongs in the conversation's transcript."""
    turn = Turn(socket)
    async with asyncio.TaskGroup() as tasks:
        receiving = tasks.create_task(turn.receive())
        writing = tasks.create_task(turn.write(ANSWER))
        playing = tasks.create_task(turn.play(line))

        # In a real call, a detector of the listener's voice takes the place of this timeout.
        await asyncio.wait([playing], timeout=barge_in_s)
        writing.cancel()
        playing.cancel()
        await turn.cancel()
    return receiving.result()


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gateway", default="http://localhost:8080")
    parser.add_argument("--key", default=os.environ.get("TRITONE_API_KEY", "none"))
    parser.add_argument("--barge-in", type=float, default=2.5, metavar="SECONDS")
    parser.add_argument("-o", "--output", type=Path, default=Path("heard.ulaw"))
    flags = parser.parse_args()

    url = f"{flags.gateway.replace('http', 'ws', 1)}/v1/stream"
    async with connect(url, additional_headers={"authorization": f"Bearer {flags.key}"}) as socket:
        with flags.output.open("wb") as line:
            print(await speak(socket, line, flags.barge_in))


if __name__ == "__main__":
    asyncio.run(main())
