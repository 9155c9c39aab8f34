"""Speaks a text through each Pipecat service that the example does not use, into a WAV file.

    python pipecat_services.py GATEWAY KEY TEXT FOLDER

In an agent, the service stands between the LLM and the transport. Here it is the only stage.
"""

import asyncio
import sys
import wave

import aiohttp
from pipecat.frames.frames import ErrorFrame, TTSAudioRawFrame, TTSSpeakFrame
from pipecat.services.cartesia.tts import CartesiaHttpTTSService
from pipecat.services.elevenlabs.tts import ElevenLabsHttpTTSService
from pipecat.services.gradium.tts import GradiumTTSService
from pipecat.services.openai import tts as openai
from pipecat.services.tts_service import TTSService
from pipecat.tests.utils import SleepFrame, run_test


def make_services(gateway: str, key: str, http: aiohttp.ClientSession) -> dict[str, TTSService]:
    websocket_url = gateway.replace("http", "ws", 1)
    services = {
        "openai": openai.OpenAITTSService(base_url=f"{gateway}/v1", api_key=key),
        "gradium": GradiumTTSService(url=f"{websocket_url}/api/speech/tts", api_key=key),
        "cartesia-http": CartesiaHttpTTSService(base_url=gateway, api_key=key),
        "elevenlabs-http": ElevenLabsHttpTTSService(
            base_url=gateway, api_key=key, aiohttp_session=http
        ),
    }
    if hasattr(openai, "OpenAIRealtimeTTSService"):  # Pipecat has it from version 1.18.
        services["realtime"] = openai.OpenAIRealtimeTTSService(
            base_url=f"{websocket_url}/v1/realtime", api_key=key
        )
    return services


async def speak(name: str, service: TTSService, text: str) -> list[TTSAudioRawFrame]:
    """Runs a pipeline of this one service, and returns its audio."""
    frames_to_send = [TTSSpeakFrame(text), SleepFrame(5)]
    downstream, upstream = await run_test(service, frames_to_send=frames_to_send, start_timeout=20)

    for frame in upstream:
        if isinstance(frame, ErrorFrame):
            sys.exit(f"{name}: {frame.error}")
    return [frame for frame in downstream if isinstance(frame, TTSAudioRawFrame)]


def save(frames: list[TTSAudioRawFrame], path: str) -> None:
    with wave.open(path, "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(2)
        file.setframerate(frames[0].sample_rate)
        for frame in frames:
            file.writeframes(frame.audio)


async def main(gateway: str, key: str, text: str, folder: str) -> None:
    async with aiohttp.ClientSession() as http:
        for name, service in make_services(gateway, key, http).items():
            frames = await speak(name, service, text)
            save(frames, f"{folder}/{name}.wav")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
