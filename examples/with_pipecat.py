"""Speaks through each of Pipecat's services that fit Tritone: python with_pipecat.py GATEWAY KEY TEXT FOLDER."""

import asyncio
import sys
import wave

from pipecat.frames.frames import ErrorFrame, TTSAudioRawFrame, TTSSpeakFrame
from pipecat.services.gradium.tts import GradiumTTSService
from pipecat.services.openai import tts as openai
from pipecat.tests.utils import SleepFrame, run_test


async def main(gateway: str, key: str, text: str, folder: str) -> None:
    sockets = gateway.replace("http", "ws", 1)
    services = {
        "openai": openai.OpenAITTSService(base_url=f"{gateway}/v1", api_key=key),
        "gradium": GradiumTTSService(url=f"{sockets}/api/speech/tts", api_key=key),
    }
    if hasattr(openai, "OpenAIRealtimeTTSService"):  # from Pipecat 1.18
        services["realtime"] = openai.OpenAIRealtimeTTSService(
            base_url=f"{sockets}/v1/realtime", api_key=key
        )
    for name, tts in services.items():
        # In an agent, `tts` stands between the LLM and the transport. Here it is a pipeline's only stage.
        down, up = await run_test(
            tts, frames_to_send=[TTSSpeakFrame(text), SleepFrame(5)], start_timeout=20
        )
        if errors := [frame.error for frame in up if isinstance(frame, ErrorFrame)]:
            sys.exit(f"{name}: {errors[0]}")
        frames = [frame for frame in down if isinstance(frame, TTSAudioRawFrame)]
        with wave.open(f"{folder}/{name}.wav", "wb") as file:
            file.setparams((1, 2, frames[0].sample_rate, 0, "NONE", ""))
            file.writeframes(b"".join(frame.audio for frame in frames))


asyncio.run(main(*sys.argv[1:]))
