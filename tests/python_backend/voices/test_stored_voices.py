"""Cloning a voice, storing it, and speaking in it: in process, from the command, and through a real Triton."""

import asyncio
import io
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import ANY

import av
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from helpers.rig import Rig
from helpers.support import SENTENCE, clip_samples, decibels, same_frames, same_speech, tritone
from tritone import AsyncClient, Client, InvalidError, Voice
from tritone_backend.launcher.server import launch
from tritone_backend.settings import Settings
from tritone_backend.voices import store
from tritone_backend.voices.clips import read_clip
from tritone_backend.voices.cloning import add_voice
from tritone_backend.voices.store import Voices
from tritone_build.bundler import build


@pytest.fixture(autouse=True)
def empty_store(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITONE_VOICES", str(tmp_path / "voices"))


@pytest.fixture
def clip(tmp_path):
    clip_samples(tmp_path / "clip.wav", 2)
    return tmp_path / "clip.wav"


def encoded(container, codec, rate, channels, seconds=2.0, level=0.5):
    """A tone of 300 Hz, in the first channel alone."""
    tone = np.zeros((channels, int(seconds * rate)), np.float32)
    tone[0] = level * np.sin(2 * np.pi * 300 * np.arange(tone.shape[1]) / rate)
    frame = av.AudioFrame.from_ndarray(tone, "fltp", ["mono", "stereo"][channels - 1])
    frame.sample_rate, file = rate, io.BytesIO()
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, rate, layout=frame.layout.name)
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


@pytest.mark.parametrize(
    "form",
    [
        ("wav", "pcm_u8", 8000, 1),
        ("wav", "pcm_f32le", 192_000, 2),
        ("flac", "flac", 44_100, 2),
        ("mp3", "libmp3lame", 22_050, 1),
        ("ogg", "libopus", 48_000, 2),
        ("ipod", "aac", 44_100, 2),
    ],
)
def test_a_clip_in_any_format_rate_and_layout_keeps_its_length_pitch_and_level(form):
    samples = read_clip(io.BytesIO(encoded(*form)), "it", 24_000)
    assert len(samples) / 24_000 == pytest.approx(2, abs=0.08)
    assert np.abs(np.fft.rfft(samples[:24_000])).argmax() == 300
    assert samples.std() == pytest.approx(0.5 / form[3] / 2**0.5, rel=0.1)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cy", {"level": 0}, "the clip is silent"),
        ("cy", {"level": np.nan}, "not numbers"),
        ("cy", {"seconds": 0.5}, "shorter than 1 s"),
        ("cy", {"seconds": 31}, "longer than the limit of 30 s"),
        ("cy", b"", "not audio"),
        ("cy", b"#EXTM3U\n#EXTINF:2,\nclip.wav\n", "not audio"),
        *(
            (name, {}, "name is not a path")
            for name in ("../cy", "/tmp/cy", "a\\b", "", ".", "cy\n", "c" * 65)
        ),
        *((name, {}, "one of the model's own") for name in ("alba", "default")),
    ],
)
def test_what_cannot_be_a_voice_is_named_and_nothing_is_stored(
    tiny_pocket, tmp_path, name, content, cause
):
    content = (
        content if isinstance(content, bytes) else encoded("wav", "pcm_f32le", 8000, 1, **content)
    )
    with pytest.raises(InvalidError, match=cause):
        add_voice(Voices(tiny_pocket.bundle), name, content)
    assert not list(tmp_path.iterdir())


def test_a_model_that_cannot_clone_says_why(
    bundle, tiny_large, tiny_custom, tiny_pocket, tiny_qwen, clip
):
    for model, transcript, cause in [
        (bundle, None, "cannot clone a voice: it has one voice"),
        (tiny_large.bundle, None, "encoder of its voices is not published"),
        (tiny_custom.bundle, None, "only Base can"),
        (tiny_pocket.bundle, "Hello.", "takes no transcript"),
        (tiny_qwen.bundle, "Hello there. " * 200, "limit of 200 tokens"),
    ]:
        with pytest.raises(InvalidError, match=cause):
            add_voice(Voices(model), "cy", clip.read_bytes(), transcript)


@pytest.mark.parametrize("model", ["tiny_small", "tiny_pocket", "tiny_qwen"])
def test_a_stored_voice_is_the_one_that_a_build_makes(model, clip, request):
    tiny = request.getfixturevalue(model)
    rig = Rig(tiny.bundle)  # which is running before the voice is there
    add_voice(Voices(tiny.bundle), "cy", clip.read_bytes())
    assert rig.engine.voices.listing()[-1] == Voice("cy", False, None)
    spoken = rig.say(SENTENCE, voice="cy")
    for source in (str(clip), "cy"):
        assert same_speech(
            spoken.speech, Rig(build(str(tiny.bundle.folder), voices=[source])).say(SENTENCE).speech
        )
    assert not same_frames(spoken, rig.say(SENTENCE))


def test_format_1_keeps_its_names(tiny_small, tiny_pocket, tiny_qwen, clip, tmp_path):
    for tiny, transcript, shapes in [
        (tiny_small, None, {"codes": [23, 16]}),
        (tiny_pocket, None, {"keys": [2, 3, 27, 16], "values": [2, 3, 27, 16]}),
        (tiny_qwen, "Please", {"speaker": [48], "codes": [25, 16], "transcript": [1]}),
    ]:
        add_voice(Voices(bundle := tiny.bundle), "cy", clip.read_bytes(), transcript)
        sha256 = bundle.config["weights_sha256"]
        with safe_open(tmp_path / "voices" / sha256[:16] / "voice.cy.safetensors", "numpy") as file:
            assert file.metadata() == {
                "format": "1",
                "family": bundle.family,
                "weights_sha256": sha256,
                "sha256": ANY,
            }
            assert {name: file.get_slice(name).get_shape() for name in file.keys()} == shapes  # noqa: SIM118


def test_a_file_that_is_damaged_newer_or_of_other_weights_is_named_and_can_be_removed(
    tiny_pocket, tiny_qwen, clip
):
    ours, theirs, rig = (
        Voices(tiny_pocket.bundle),
        Voices(tiny_qwen.bundle),
        Rig(tiny_pocket.bundle),
    )
    for voices in (ours, theirs):
        add_voice(voices, "cut", clip.read_bytes())
    shutil.copy(theirs.store.path("cut"), ours.store.path("other"))
    ours.store.path("cut").write_bytes(ours.store.path("cut").read_bytes()[:-9])
    save_file({}, ours.store.path("newer"), {"format": "2"})
    for name, cause in {
        "cut": "is damaged",
        "other": "made for other weights",
        "newer": "format '2'",
    }.items():
        with pytest.raises(InvalidError, match=cause):
            rig.open(voice=name)
        ours.remove(name)
    assert ours.store.names() == []


def test_a_changed_bit_is_found_by_the_hash_and_a_file_from_before_it_opens(tiny_pocket, clip):
    add_voice(voices := Voices(bundle := tiny_pocket.bundle), "cy", clip.read_bytes())
    path, rig = voices.store.path("cy"), Rig(bundle)
    notes = {"format": "1", "family": "pocket", "weights_sha256": bundle.config["weights_sha256"]}
    save_file(load_file(path), voices.store.path("older"), notes)
    assert same_frames(rig.say(SENTENCE, voice="older"), rig.say(SENTENCE, voice="cy"))
    path.write_bytes((content := path.read_bytes())[:-4] + bytes([content[-4] ^ 1]) + content[-3:])
    with pytest.raises(InvalidError, match=r"voice cy is damaged \(its hash"):
        rig.open(voice="cy")


@pytest.mark.parametrize("fault", ["SIG_IGN", "SIG_DFL"], ids=["a full disk", "a kill"])
def test_a_save_that_is_cut_short_leaves_the_store_as_it_was(fault):
    script = f"""
import resource, signal, numpy
from tritone_backend.voices.store import Store
signal.signal(signal.SIGXFSZ, signal.{fault})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))
Store("a").add("new", {{"keys": numpy.ones(10**5)}}, "pocket")
"""
    (kept := store.Store("a")).add("old", {"keys": np.ones(3)}, "pocket")
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert "File too large" in result.stderr if fault == "SIG_IGN" else result.returncode < 0
    assert kept.names() == ["old"] and kept.checked("old")
    kept.add("new", {"keys": np.ones(3)}, "pocket")
    assert kept.names() == ["new", "old"] and not (kept.folder / "partial").exists()


def test_of_those_who_add_one_name_at_once_one_wins_and_the_store_has_a_limit(
    tiny_pocket, clip, monkeypatch
):
    with ThreadPoolExecutor(3) as adders:
        jobs = [
            adders.submit(add_voice, Voices(tiny_pocket.bundle), "cy", clip.read_bytes())
            for _ in range(3)
        ]
    assert sorted("already" in str(job.exception()) for job in jobs) == [False, True, True]
    monkeypatch.setattr(store, "MAX_VOICES", 1)
    with pytest.raises(InvalidError, match="limit of 1 stored"):
        add_voice(Voices(tiny_pocket.bundle), "di", clip.read_bytes())


@pytest.mark.parametrize("model", ["tiny_small", "tiny_pocket", "tiny_qwen"])
def test_removing_a_voice_ends_only_its_own_streams_and_its_name_can_be_used_again(
    model, clip, tmp_path, request
):
    rig = Rig(bundle := request.getfixturevalue(model).bundle)
    add_voice(rig.engine.voices, "cy", clip.read_bytes())
    doomed, neighbour = rig.open(voice="cy"), rig.open()
    rig.turn()
    rig.engine.voices.remove("cy")
    clip_samples(other := tmp_path / "other.wav", 3)
    add_voice(rig.engine.voices, "cy", other.read_bytes())
    for caller in (doomed, neighbour):
        caller.write(SENTENCE, end=True)
    rig.run()
    assert "voice was removed" in str(doomed.ending) and same_frames(neighbour, rig.say(SENTENCE))
    assert same_frames(rig.say(SENTENCE, voice="cy"), Rig(bundle).say(SENTENCE, voice="cy"))


def test_the_command_adds_lists_speaks_and_removes(tiny_pocket, clip, tmp_path):
    def run(*args):
        return tritone(*args, "--model", tiny_pocket.bundle.folder, text=True)

    assert run("voices", "add", "cy", clip).returncode == 0
    rows = [line.split() for line in run("voices", "list").stdout.splitlines()[1:]]
    assert rows == [
        ["alba", "preset", "CC-BY-4.0"],
        ["jean", "preset", "CC-BY-NC-4.0"],
        ["cy", "stored"],
    ]
    assert run("say", "Hello.", "--voice", "cy", "--local", "-o", tmp_path / "out.wav").stderr == ""
    assert run("voices", "remove", "cy").returncode == 0
    assert "unknown voice 'cy'; the voices are alba, jean" in run("voices", "remove", "cy").stderr


@pytest.mark.parametrize(
    ("model", "transcript"), [("tiny_pocket", None), ("tiny_qwen", "Hello there.")]
)
def test_a_running_server_clones_and_streams(model, transcript, clip, request):
    async def with_the_async_client():
        async with AsyncClient(server.address()) as twin:
            await twin.add_voice("di", clip.read_bytes(), transcript=transcript)
            await twin.remove_voice("cy")
            with pytest.raises(InvalidError, match="cannot be removed"):
                await twin.remove_voice(bundle.voices[0])
            return await twin.voices()

    bundle, text = request.getfixturevalue(model).bundle, f"{SENTENCE} Thank you for waiting."
    with (
        launch(Settings(str(bundle.folder), slots=2, float32=True)) as server,
        Client(server.address()) as client,
    ):
        client.add_voice("cy", clip, transcript=transcript)
        spoken = client.speak(iter(text), voice="cy", seed=1)
        assert decibels(Rig(bundle).say(text, voice="cy").speech.audio, spoken.audio) > 40
        with pytest.raises(InvalidError, match="not a path"):
            client.add_voice("../cy", clip)
        with pytest.raises(InvalidError, match="limit of 64 MB"):
            client.add_voice("big", bytes(64_000_001))
        assert asyncio.run(with_the_async_client()) == client.voices() == Voices(bundle).listing()
        with pytest.raises(InvalidError, match="unknown voice 'cy'"):
            client.speak(text, voice="cy")
        assert "di " in tritone("voices", "list", "--url", server.address(), text=True).stdout
