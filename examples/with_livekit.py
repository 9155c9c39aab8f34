"""Speaks a text through each of LiveKit's plugins that fit Tritone, and saves a WAV for each.

    python with_livekit.py GATEWAY KEY TEXT FOLDER

In an agent, give either plugin's `TTS` to `AgentSession(tts=...)`, which brings the HTTP session.
"""

import asyncio
import sys
from pathlib import Path

import aiohttp
from livekit import rtc
from livekit.plugins import gradium, openai


async def speak_through_openai(gateway: str, key: str, text: str) -> rtc.AudioFrame:
    """OpenAI's plugin sends the whole text in one request."""
    tts = openai.TTS(base_url=f"{gateway}/v1", api_key=key)
    return await tts.synthesize(text).collect()


async def speak_through_gradium(gateway: str, key: str, text: str) -> rtc.AudioFrame:
    """Gradium's plugin takes the text as it comes, on a WebSocket."""
    websocket_url = gateway.replace("http", "ws", 1)
    async with aiohttp.ClientSession() as session:
        tts = gradium.TTS(
            model_endpoint=f"{websocket_url}/api/speech/tts", api_key=key, http_session=session
        )
        async with tts.stream() as stream:
            for word in text.split():
                stream.push_text(f"{word} ")
            stream.end_input()
            frames = [audio.frame async for audio in stream]
    return rtc.combine_audio_frames(frames)


async def main(gateway: str, key: str, text: str, folder: str) -> None:
    audio = await speak_through_openai(gateway, key, text)
    Path(folder, "openai.wav").write_bytes(audio.to_wav_bytes())

    audio = await speak_through_gradium(gateway, key, text)
    Path(folder, "gradium.wav").write_bytes(audio.to_wav_bytes())


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
