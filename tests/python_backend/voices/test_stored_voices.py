"""The store of cloned voices: its files, their faults, and removing a voice that is in use."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import ANY

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from helpers.rig import Rig
from helpers.support import SENTENCE, clip_samples, same_frames
from tritone import InvalidError
from tritone_backend.voices import store
from tritone_backend.voices.catalog import Voices
from tritone_backend.voices.cloning import add_voice

# This adds a voice that is larger than the process may write.
ADD_PAST_THE_FILE_SIZE_LIMIT = """
import resource, signal, sys, numpy
from tritone_backend.voices.store import Store

signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[1]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))
Store("a").add("new", {"keys": numpy.ones(10**5)}, "pocket")
"""


@pytest.fixture
def voices(tiny_pocket):
    return Voices(tiny_pocket.bundle)


@pytest.mark.parametrize(
    ("model", "transcript", "expected_shapes"),
    [
        ("tiny_small", None, {"codes": (23, 16)}),
        ("tiny_pocket", None, {"keys": (2, 3, 27, 16), "values": (2, 3, 27, 16)}),
        ("tiny_qwen", "Please", {"speaker": (48,), "codes": (25, 16), "transcript": (1,)}),
    ],
)
def test_format_1_keeps_its_names(model, transcript, expected_shapes, clip, store_parent, request):
    bundle = request.getfixturevalue(model).bundle
    add_voice(Voices(bundle), "cy", clip, transcript)

    weights_sha256 = bundle.config["weights_sha256"]
    path = store_parent / "voices" / weights_sha256[:16] / "voice.cy.safetensors"
    with safe_open(path, "numpy") as file:
        assert file.metadata() == {
            "format": "1",
            "family": bundle.family,
            "weights_sha256": weights_sha256,
            "sha256": ANY,
        }
    shapes = {name: tensor.shape for name, tensor in load_file(path).items()}
    assert shapes == expected_shapes


def test_a_file_that_is_damaged_newer_or_of_other_weights_is_named_and_can_be_removed(
    voices, tiny_qwen, clip, new_rig
):
    rig = new_rig(voices.bundle)

    add_voice(voices, "cut", clip)
    cut_path = voices.store.path("cut")
    cut_path.write_bytes(cut_path.read_bytes()[:-9])

    qwen_voices = Voices(tiny_qwen.bundle)
    add_voice(qwen_voices, "other", clip)
    shutil.copy(qwen_voices.store.path("other"), voices.store.path("other"))

    save_file({}, voices.store.path("newer"), {"format": "2"})

    causes = {"cut": "is damaged", "other": "made for other weights", "newer": "format '2'"}
    for name, cause in causes.items():
        with pytest.raises(InvalidError, match=cause):
            rig.open(voice=name)
        voices.remove(name)
    assert voices.store.names() == []


def test_a_bit_that_changes_after_a_voice_was_used_is_found_by_the_hash(voices, clip, new_rig):
    add_voice(voices, "cy", clip)
    rig = new_rig(voices.bundle)
    assert rig.say(SENTENCE, voice="cy").ending == "complete"

    path = voices.store.path("cy")
    content = bytearray(path.read_bytes())
    content[-4] ^= 1
    path.write_bytes(content)

    with pytest.raises(InvalidError, match=r"voice cy is damaged \(its hash"):
        rig.open(voice="cy")


def test_a_file_that_has_no_hash_still_speaks(voices, clip, new_rig):
    add_voice(voices, "cy", clip)
    metadata = {
        "format": "1",
        "family": "pocket",
        "weights_sha256": voices.bundle.config["weights_sha256"],
    }
    save_file(load_file(voices.store.path("cy")), voices.store.path("older"), metadata)

    rig = new_rig(voices.bundle)
    assert same_frames(rig.say(SENTENCE, voice="older"), rig.say(SENTENCE, voice="cy"))


@pytest.mark.parametrize("handler", ["SIG_IGN", "SIG_DFL"], ids=["a full disk", "a kill"])
def test_a_save_that_is_cut_short_leaves_the_store_as_it_was(handler):
    voice_store = store.Store("a")
    voice_store.add("old", {"keys": np.ones(3)}, "pocket")

    command = [sys.executable, "-c", ADD_PAST_THE_FILE_SIZE_LIMIT, handler]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if handler == "SIG_IGN":
        assert "File too large" in result.stderr
    else:
        assert result.returncode < 0

    assert voice_store.names() == ["old"]
    assert voice_store.checked("old") == voice_store.path("old")

    voice_store.add("new", {"keys": np.ones(3)}, "pocket")
    assert voice_store.names() == ["new", "old"]
    assert not (voice_store.folder / "partial").exists()


def test_of_those_who_add_one_name_at_once_only_one_wins(tiny_pocket, clip):
    with ThreadPoolExecutor(3) as adders:
        jobs = [adders.submit(add_voice, Voices(tiny_pocket.bundle), "cy", clip) for _ in range(3)]

    errors = [job.exception() for job in jobs if job.exception()]
    assert len(errors) == 2
    assert all("already" in str(error) for error in errors)


def test_the_store_has_a_limit(voices, clip, monkeypatch):
    monkeypatch.setattr(store, "MAX_VOICES", 1)
    voices.store.add("cy", {"keys": np.ones(1)}, "pocket")

    with pytest.raises(InvalidError, match="limit of 1 stored"):
        add_voice(voices, "di", clip)


@pytest.mark.parametrize("model", ["tiny_small", "tiny_pocket", "tiny_qwen"])
def test_removing_a_voice_ends_only_its_own_streams_and_its_name_can_be_used_again(
    model, clip, tmp_path, new_rig, request
):
    bundle = request.getfixturevalue(model).bundle
    rig = new_rig(bundle)
    voices = rig.engine.voices
    add_voice(voices, "cy", clip)
    doomed = rig.open(voice="cy")
    neighbour = rig.open()
    rig.turn()

    voices.remove("cy")
    other_clip = tmp_path / "other.wav"
    clip_samples(other_clip, 3)
    add_voice(voices, "cy", other_clip.read_bytes())

    doomed.write(SENTENCE, end=True)
    neighbour.write(SENTENCE, end=True)
    rig.run()
    assert "voice was removed" in str(doomed.ending)
    assert same_frames(neighbour, rig.say(SENTENCE))

    # These stages are loaded afresh, so they never knew the voice that was removed.
    expected = Rig(bundle).say(SENTENCE, voice="cy")
    assert same_frames(rig.say(SENTENCE, voice="cy"), expected)
