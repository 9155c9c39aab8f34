"""A LiveKit agent that speaks through Tritone, calls a tool, and is interrupted.

    pip install livekit-plugins-openai livekit-plugins-cartesia livekit-plugins-elevenlabs
    python with_livekit.py --plugin cartesia

Only `make_tts` knows of Tritone. In your own agent, a room takes the place of `ToEarpiece`, and
brings the HTTP session and the synchroniser with it.
"""

import asyncio
import time
from argparse import Namespace

import aiohttp
from livekit import rtc
from livekit.agents import Agent, AgentSession, function_tool, tts
from livekit.agents.voice.io import AudioOutput, AudioOutputCapabilities
from livekit.agents.voice.transcription import TranscriptSynchronizer
from livekit.plugins import cartesia, elevenlabs, openai

import scripted_call
from scripted_call import Earpiece


def make_tts(flags: Namespace, http: aiohttp.ClientSession) -> tts.TTS:
    if flags.plugin == "cartesia":
        return cartesia.TTS(base_url=flags.gateway, api_key=flags.key, http_session=http)
    return elevenlabs.TTS(base_url=f"{flags.gateway}/v1", api_key=flags.key, http_session=http)


@function_tool
async def find_booking() -> str:
    """Find the caller's table, and tonight's menu."""
    await asyncio.sleep(scripted_call.TOOL_TAKES_S)
    return scripted_call.BOOKING


class ToEarpiece(AudioOutput):
    """An output whose audio goes to the scripted caller. LiveKit calls each speech a segment."""

    def __init__(self, earpiece: Earpiece) -> None:
        capabilities = AudioOutputCapabilities(pause=False)
        super().__init__(
            label="earpiece", capabilities=capabilities, sample_rate=scripted_call.SAMPLE_RATE
        )
        self._earpiece = earpiece
        self._parts: asyncio.Queue[bytes | None] = asyncio.Queue()  # None ends the segment.
        self._playing: asyncio.Task[None] | None = None
        self._played_s = 0.0

    async def capture_frame(self, frame: rtc.AudioFrame) -> None:
        await super().capture_frame(frame)
        if self._playing is None:
            self._playing = asyncio.create_task(self._play_segment())

        pcm = frame.data.tobytes()
        part_bytes = 2 * scripted_call.SAMPLE_RATE // 50
        for start in range(0, len(pcm), part_bytes):
            self._parts.put_nowait(pcm[start : start + part_bytes])

    def flush(self) -> None:
        super().flush()
        if self._playing is not None:
            self._parts.put_nowait(None)

    def clear_buffer(self) -> None:
        if self._playing is not None:
            self._playing.cancel()
            self._end_segment(interrupted=True)

    async def _play_segment(self) -> None:
        self.on_playback_started(created_at=time.time())
        while pcm := await self._parts.get():
            await self._earpiece.play(pcm)
            self._played_s += len(pcm) / 2 / scripted_call.SAMPLE_RATE
        self._end_segment(interrupted=False)

    def _end_segment(self, interrupted: bool) -> None:
        self.on_playback_finished(playback_position=self._played_s, interrupted=interrupted)
        self._parts = asyncio.Queue()
        self._playing = None
        self._played_s = 0.0


class LiveKitAgent:
    """A session from the caller's text to its ear."""

    def __init__(self, flags: Namespace, llm_url: str, speech: tts.TTS, earpiece: Earpiece) -> None:
        self.session = AgentSession(
            llm=openai.LLM(base_url=llm_url, api_key=flags.llm_key, model=flags.llm_model),
            tts=speech,
            use_tts_aligned_transcript=True,  # Otherwise LiveKit guesses how much was heard.
            vad=None,
            turn_handling={"turn_detection": "manual"},
        )
        synchroniser = TranscriptSynchronizer(
            next_in_chain_audio=ToEarpiece(earpiece), next_in_chain_text=None
        )
        self.session.output.audio = synchroniser.audio_output
        self.session.output.transcription = synchroniser.text_output

    async def tell(self, text: str) -> None:
        self.session.generate_reply(user_input=text)

    async def interrupt(self) -> None:
        await self.session.interrupt()

    def transcript(self) -> list[str]:
        messages = self.session.history.messages()
        return [message.text_content or "" for message in messages if message.role == "assistant"]


async def main(flags: Namespace) -> None:
    earpiece = Earpiece()
    async with scripted_call.llm_url(flags) as llm_url, aiohttp.ClientSession() as http:
        agent = LiveKitAgent(flags, llm_url, make_tts(flags, http), earpiece)
        persona = Agent(instructions=scripted_call.INSTRUCTIONS, tools=[find_booking])
        await agent.session.start(persona, record=False)

        await scripted_call.make_call(agent, earpiece, flags)
        await agent.session.aclose()


if __name__ == "__main__":
    asyncio.run(main(scripted_call.parse_flags(__doc__)))
