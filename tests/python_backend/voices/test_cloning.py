"""Reading a clip, and cloning a voice from it."""

import io

import av
import numpy as np
import pytest

from helpers.rig import Rig
from helpers.support import SENTENCE, same_frames, same_speech
from tritone import InvalidError, Voice
from tritone_backend.voices.catalog import Voices
from tritone_backend.voices.clips import read_clip
from tritone_backend.voices.cloning import add_voice
from tritone_build.bundler import build

TONE_HZ = 300
LAYOUTS = {1: "mono", 2: "stereo"}


def tone_file(container="wav", codec="pcm_f32le", rate=8000, channels=1, seconds=2.0, level=0.5):
    """The content of an audio file that has a tone in its first channel alone."""
    times_s = np.arange(int(seconds * rate)) / rate
    samples = np.zeros((channels, len(times_s)), np.float32)
    samples[0] = level * np.sin(2 * np.pi * TONE_HZ * times_s)

    frame = av.AudioFrame.from_ndarray(samples, "fltp", LAYOUTS[channels])
    frame.sample_rate = rate

    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, rate, layout=frame.layout.name)
        output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()


@pytest.fixture
def assert_refused(tiny_pocket, store_parent):
    def check(name, content, cause):
        with pytest.raises(InvalidError, match=cause):
            add_voice(Voices(tiny_pocket.bundle), name, content)
        assert not list(store_parent.iterdir()), "nothing is written"

    return check


@pytest.mark.parametrize(
    ("container", "codec", "rate", "channels"),
    [
        ("wav", "pcm_u8", 8000, 1),
        ("wav", "pcm_f32le", 192_000, 2),
        ("flac", "flac", 44_100, 2),
        ("mp3", "libmp3lame", 22_050, 1),
        ("ogg", "libopus", 48_000, 2),
        ("ipod", "aac", 44_100, 2),
    ],
)
def test_a_clip_in_any_format_keeps_its_length_pitch_and_level(container, codec, rate, channels):
    content = tone_file(container, codec, rate, channels)

    samples = read_clip(io.BytesIO(content), "it", 24_000)

    assert len(samples) / 24_000 == pytest.approx(2, abs=0.08)
    first_second = samples[:24_000]
    assert np.abs(np.fft.rfft(first_second)).argmax() == TONE_HZ
    mixed_peak = 0.5 / channels
    assert samples.std() == pytest.approx(mixed_peak / np.sqrt(2), rel=0.1)


@pytest.mark.parametrize(
    ("tone", "cause"),
    [
        ({"level": 0}, "the clip is silent"),
        ({"level": np.nan}, "not numbers"),
        ({"seconds": 0.5}, "shorter than 1 s"),
        ({"seconds": 31}, "longer than the limit of 30 s"),
    ],
)
def test_audio_that_cannot_be_a_voice_is_refused(assert_refused, tone, cause):
    assert_refused("cy", tone_file(**tone), cause)


@pytest.mark.parametrize("content", [b"", b"#EXTM3U\n#EXTINF:2,\nclip.wav\n"])
def test_a_file_that_is_not_audio_is_refused(assert_refused, content):
    assert_refused("cy", content, "not audio")


@pytest.mark.parametrize("name", ["../cy", "/tmp/cy", "a\\b", "", ".", "cy\n", "c" * 65])
def test_a_name_that_is_not_a_plain_file_name_is_refused(assert_refused, name):
    assert_refused(name, tone_file(), "name is not a path")


@pytest.mark.parametrize("name", ["alba", "default"])
def test_the_name_of_a_preset_is_refused(assert_refused, name):
    assert_refused(name, tone_file(), "one of the model's own")


def test_the_built_in_voice_says_why_it_cannot_clone(bundle, clip):
    with pytest.raises(InvalidError, match="cannot clone a voice: it has one voice"):
        add_voice(Voices(bundle), "cy", clip)


@pytest.mark.parametrize(
    ("model", "transcript", "cause"),
    [
        ("tiny_large", None, "encoder of its voices is not published"),
        ("tiny_custom", None, "only Base can"),
        ("tiny_pocket", "Hello.", "takes no transcript"),
        pytest.param("tiny_qwen", "Hello there. " * 200, "limit of 200 tokens", id="too long"),
    ],
)
def test_a_model_that_cannot_clone_as_asked_says_why(model, transcript, cause, clip, request):
    voices = Voices(request.getfixturevalue(model).bundle)
    with pytest.raises(InvalidError, match=cause):
        add_voice(voices, "cy", clip, transcript)


@pytest.mark.parametrize("model", ["tiny_small", "tiny_pocket", "tiny_qwen"])
def test_a_stored_voice_is_the_one_that_a_build_makes(model, clip, clip_path, new_rig, request):
    bundle = request.getfixturevalue(model).bundle
    # The engine is running before the voice is added.
    rig = new_rig(bundle)
    add_voice(Voices(bundle), "cy", clip)

    assert rig.engine.voices.listing()[-1] == Voice("cy", False, None)
    stored = rig.say(SENTENCE, voice="cy")
    assert not same_frames(stored, rig.say(SENTENCE))

    for source in (str(clip_path), "cy"):
        built = build(str(bundle.folder), voices=[source])
        assert same_speech(stored.speech, Rig(built).say(SENTENCE).speech)
