"""The parts of a call that the two example agents share: its flags, its caller, and a stand-in LLM.

The caller types where a real one would speak, and listens through `Earpiece`. So an example needs
no microphone, no speech recogniser and no account.
"""

import argparse
import asyncio
import json
import os
import time
import wave
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Protocol

from aiohttp import web

SAMPLE_RATE = 24_000
INSTRUCTIONS = "You answer a restaurant's telephone. Say a few words before you use a tool."
BOOKING = "It is by the window. Tonight there is soup, fish, a pie, and apple cake."
TOOL_TAKES_S = 4

_QUESTION = "Is my table ready, and what is on the menu?"
_INTERRUPTION = "Thanks, that is all I needed."
_AFTER_SILENCE = "Are you still there?"
_BARGE_IN_AFTER_S = 3.6  # of the answer that follows the tool call
_END_OF_SPEECH_S = 1.5

_WORDS_A_SECOND = 10
_BEFORE_TOOL = "Let me look that up for you."
_AFTER_TOOL = (
    "Your table is ready. It is the one by the window, next to the garden. "
    "Tonight we start with a warm tomato soup. After that you can choose between fish and a pie. "
    "The fish comes with rice and green beans. The pie comes with a small salad. "
    "For dessert we have apple cake. We also have fresh fruit and cheese. "
    "Please tell us if there is anything that you cannot eat."
)
_REPLIES = {
    _INTERRUPTION: "You are welcome. We will see you soon.",
    _AFTER_SILENCE: "Yes, I am still here. How can I help?",
}


def parse_flags(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--gateway", default="http://localhost:8080")
    parser.add_argument("--key", default=os.environ.get("TRITONE_API_KEY", "none"))
    parser.add_argument("--plugin", choices=["cartesia", "elevenlabs"], default="cartesia")
    parser.add_argument("--llm-url", help="an OpenAI-compatible LLM (default: a scripted one)")
    parser.add_argument("--llm-model", default="scripted")
    parser.add_argument("--llm-key", default=os.environ.get("OPENAI_API_KEY", "none"))
    parser.add_argument("--silence", type=float, default=2, help="seconds before the last turn")
    parser.add_argument("-o", "--output", type=Path, default=Path("call"), help="a folder")
    return parser.parse_args()


class Earpiece:
    """What the caller hears. It takes audio no faster than real time."""

    def __init__(self) -> None:
        self._pcm = bytearray()
        self._plays_until = 0.0

    async def play(self, pcm: bytes) -> None:
        now = time.monotonic()
        has_run_dry = self._plays_until < now - 0.05
        starts_at = now if has_run_dry else self._plays_until
        self._plays_until = starts_at + len(pcm) / 2 / SAMPLE_RATE

        await asyncio.sleep(self._plays_until - now)
        self._pcm += pcm

    async def hear(self, duration_s: float) -> None:
        """Waits until this much has been played since the last save."""
        while len(self._pcm) / 2 / SAMPLE_RATE < duration_s:
            await asyncio.sleep(0.01)

    async def hear_to_the_end(self) -> None:
        await self.hear(0.1)
        while time.monotonic() < self._plays_until + _END_OF_SPEECH_S:
            await asyncio.sleep(0.05)

    def save(self, path: Path) -> None:
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            file.writeframes(self._pcm)
        self._pcm.clear()


class Agent(Protocol):
    """What the caller can do to an agent."""

    async def tell(self, text: str) -> None: ...

    async def interrupt(self) -> None: ...

    def transcript(self) -> list[str]:
        """The agent's own record of each thing that it has said."""


async def make_call(agent: Agent, earpiece: Earpiece, flags: argparse.Namespace) -> None:
    """Asks a question, cuts the answer off, and asks again after a silence."""
    folder = flags.output
    folder.mkdir(parents=True, exist_ok=True)

    async with asyncio.timeout(flags.silence + 120):
        await agent.tell(_QUESTION)
        await earpiece.hear_to_the_end()
        earpiece.save(folder / "1-before-the-tool.wav")

        await earpiece.hear(_BARGE_IN_AFTER_S)
        print("The caller barges in.", flush=True)
        await agent.interrupt()
        await asyncio.sleep(_END_OF_SPEECH_S)
        earpiece.save(folder / "2-interrupted.wav")

        await agent.tell(_INTERRUPTION)
        await earpiece.hear_to_the_end()
        earpiece.save(folder / "3-after-the-barge-in.wav")

        await asyncio.sleep(flags.silence)
        await agent.tell(_AFTER_SILENCE)
        await earpiece.hear_to_the_end()
        earpiece.save(folder / "4-after-the-silence.wav")

    lines = "".join(f"{said.strip()}\n" for said in agent.transcript())
    (folder / "transcript.txt").write_text(lines, "utf-8")
    print(f"The agent's transcript, beside what the caller heard in {folder}:\n{lines}", end="")


@asynccontextmanager
async def llm_url(flags: argparse.Namespace) -> AsyncIterator[str]:
    """The base URL of the LLM. If none was given, it serves the scripted one."""
    if flags.llm_url:
        yield flags.llm_url
        return

    app = web.Application()
    app.router.add_post("/chat/completions", _complete)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def _complete(request: web.Request) -> web.StreamResponse:
    """Streams a reply as OpenAI's chat API does, at an LLM's pace."""
    last_message = (await request.json())["messages"][-1]
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    try:
        for choice in _choices(last_message):
            chunk = {"id": "scripted", "model": "scripted", "choices": [{"index": 0, **choice}]}
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
            await asyncio.sleep(1 / _WORDS_A_SECOND)
        await response.write(b"data: [DONE]\n\n")
    except ConnectionError:
        pass  # The agent has been interrupted.
    return response


def _choices(last_message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    calls_tool = last_message["content"] == _QUESTION
    reply = _BEFORE_TOOL if calls_tool else _REPLIES.get(last_message["content"], _AFTER_TOOL)

    for index, word in enumerate(reply.split()):
        yield {"delta": {"content": f" {word}" if index else word}}
    if calls_tool:
        function = {"name": "find_booking", "arguments": "{}"}
        call = {"index": 0, "id": "call_1", "type": "function", "function": function}
        yield {"delta": {"tool_calls": [call]}}
    yield {"delta": {}, "finish_reason": "tool_calls" if calls_tool else "stop"}
