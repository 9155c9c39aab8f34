"""Speaks through each of LiveKit's plugins that fit Tritone: python with_livekit.py GATEWAY KEY TEXT FOLDER."""

import asyncio
import sys
from pathlib import Path

import aiohttp
from livekit import rtc
from livekit.plugins import gradium, openai


async def main(gateway: str, key: str, text: str, folder: str) -> None:
    # In an agent, give either to `AgentSession(tts=...)`, which also brings the HTTP session.
    whole = await openai.TTS(base_url=f"{gateway}/v1", api_key=key).synthesize(text).collect()
    Path(folder, "openai.wav").write_bytes(whole.to_wav_bytes())

    async with aiohttp.ClientSession() as session:
        endpoint = f"{gateway.replace('http', 'ws', 1)}/api/speech/tts"
        async with gradium.TTS(
            model_endpoint=endpoint, api_key=key, http_session=session
        ).stream() as stream:
            for word in text.split():
                stream.push_text(f"{word} ")
            stream.end_input()
            frames = [audio.frame async for audio in stream]
    Path(folder, "gradium.wav").write_bytes(rtc.combine_audio_frames(frames).to_wav_bytes())


asyncio.run(main(*sys.argv[1:]))
