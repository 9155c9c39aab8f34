"""Adding, listing, using and removing voices from the command, and through a real Triton."""

import asyncio

import pytest

from helpers.support import SENTENCE, decibels, tritone
from tritone import AsyncClient, Client, InvalidError
from tritone_backend.launcher.server import launch
from tritone_backend.settings import Settings
from tritone_backend.voices.catalog import Voices


def test_the_command_adds_lists_speaks_and_removes(tiny_pocket, clip_path, tmp_path):
    def run(*args):
        return tritone(*args, "--model", tiny_pocket.bundle.folder, text=True)

    assert run("voices", "add", "cy", clip_path).returncode == 0

    _heading, *rows = run("voices", "list").stdout.splitlines()
    assert [row.split() for row in rows] == [
        ["alba", "preset", "CC-BY-4.0"],
        ["jean", "preset", "CC-BY-NC-4.0"],
        ["cy", "stored"],
    ]

    said = run("say", "Hello.", "--voice", "cy", "--local", "-o", tmp_path / "out.wav")
    assert said.stderr == ""

    assert run("voices", "remove", "cy").returncode == 0
    removed_again = run("voices", "remove", "cy")
    assert "unknown voice 'cy'; the voices are alba, jean" in removed_again.stderr


@pytest.mark.parametrize(
    ("model", "transcript"), [("tiny_pocket", None), ("tiny_qwen", "Hello there.")]
)
def test_a_running_server_clones_and_streams(model, transcript, clip, clip_path, new_rig, request):
    bundle = request.getfixturevalue(model).bundle
    text = f"{SENTENCE} Thank you for waiting."

    async def replace_cy_with_di(address):
        async with AsyncClient(address) as async_client:
            await async_client.add_voice("di", clip, transcript=transcript)
            await async_client.remove_voice("cy")
            with pytest.raises(InvalidError, match="cannot be removed"):
                await async_client.remove_voice(bundle.voices[-1])
            return await async_client.voices()

    settings = Settings(str(bundle.folder), slots=2, float32=True)
    with launch(settings) as server, Client(server.address()) as client:
        client.add_voice("cy", clip_path, transcript=transcript)
        spoken = client.speak(iter(text), voice="cy", seed=1)
        expected = new_rig(bundle).say(text, voice="cy").speech
        assert decibels(expected.audio, spoken.audio) > 40

        with pytest.raises(InvalidError, match="not a path"):
            client.add_voice("../cy", clip_path)
        with pytest.raises(InvalidError, match="limit of 64 MB"):
            client.add_voice("big", bytes(64_000_001))

        listing = asyncio.run(replace_cy_with_di(server.address()))
        assert listing == client.voices()
        assert listing == Voices(bundle).listing()
        with pytest.raises(InvalidError, match="unknown voice 'cy'"):
            client.speak(text, voice="cy")

        listed = tritone("voices", "list", "--url", server.address(), text=True)
        assert "di " in listed.stdout
