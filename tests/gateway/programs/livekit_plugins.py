"""Speaks a text through the LiveKit routes that the example does not use, and saves a WAV for each.

python livekit_plugins.py GATEWAY KEY TEXT FOLDER
"""

import asyncio
import sys
from pathlib import Path

import aiohttp
from livekit import rtc
from livekit.plugins import cartesia, elevenlabs, gradium, openai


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

    async with aiohttp.ClientSession() as http:
        plugins = {
            "cartesia": cartesia.TTS(base_url=gateway, api_key=key, http_session=http),
            "elevenlabs": elevenlabs.TTS(base_url=f"{gateway}/v1", api_key=key, http_session=http),
        }
        for name, tts in plugins.items():
            audio = await tts.synthesize(text).collect()
            Path(folder, f"{name}-http.wav").write_bytes(audio.to_wav_bytes())


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
