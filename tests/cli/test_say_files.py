"""The files that `tritone say` writes: audio in each format, and subtitles."""

from itertools import pairwise

import numpy as np
import pytest
import soundfile
import srt
import webvtt

from helpers.serving import TEXT, assert_understood, decoded, stated_duration_s
from tritone import Chunk, Word
from tritone_cli.subtitles import Subtitles

DOCUMENT = """# Opening **hours**

We open at <say-as interpret-as="time">0930</say-as> & close late, as [our site](https://a.example/b)
says. 🎉 <break time="2s"/>

- Tea costs `$3`
- <b>Milk</b> is free if 1 < 2
"""
SHOWN = [
    "Opening hours",
    "We open at 0930 & close late, as our site says.",
    "Tea costs $3",
    "Milk is free if 1 < 2",
]


@pytest.fixture
def say(tritone_here, server, client):
    return lambda *args: tritone_here("say", "--url", server.address(), "--seed=1", *args)


@pytest.fixture
def duration_s(client):
    return client.speak(TEXT, seed=1).duration_s


@pytest.mark.parametrize(
    ("name", "container"),
    [("a.wav", "WAV"), ("a.MP3", "MP3"), ("a.opus", "OGG"), ("a.ogg", "OGG"), ("a.flac", "FLAC")],
)
def test_a_file_is_in_the_format_of_its_extension(say, tmp_path, duration_s, name, container):
    assert say(TEXT, "-o", tmp_path / name).status == 0

    info = soundfile.info(tmp_path / name)
    assert info.format == container
    assert info.duration == pytest.approx(duration_s, abs=0.01)


@pytest.mark.parametrize(("name", "tolerance_s"), [("a.aac", 0.1), ("a.m4a", 0.05)])
def test_aac_has_the_right_duration(say, tmp_path, duration_s, name, tolerance_s):
    say(TEXT, "-o", tmp_path / name)
    stated_s = stated_duration_s((tmp_path / name).read_bytes())
    assert stated_s == pytest.approx(duration_s, abs=tolerance_s)


@pytest.mark.parametrize(("name", "law"), [("a.ulaw", "mulaw"), ("a.alaw", "alaw")])
def test_a_telephones_file_is_bare_g711_at_8_khz(say, tmp_path, duration_s, recogniser, name, law):
    say(TEXT, "-o", tmp_path / name)
    data = (tmp_path / name).read_bytes()

    assert len(data) / 8000 == pytest.approx(duration_s, abs=0.001)
    assert_understood(recogniser, *decoded(data, law))


def test_a_file_takes_the_sample_rate_that_is_asked_for(say, tmp_path, duration_s):
    say(TEXT, "-o", tmp_path / "a.wav", "--sample-rate=16000")

    info = soundfile.info(tmp_path / "a.wav")
    assert info.samplerate == 16_000
    assert info.duration == pytest.approx(duration_s, abs=0.001)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-o", "a.opus", "--sample-rate=44100"], "opus's rate must be one of 8000"),
        (["-o", "a.wav", "--sample-rate=0"], "wav's rate must be one of 8000"),
        (["-o", "-", "--sample-rate=8000"], "--sample-rate is for a file"),
        (["-o", "a.wav", "--subtitles=a.txt"], "must end in .srt or .vtt"),
        (["-o", "a.wav", "--subtitles=srt"], "must end in .srt or .vtt"),
        (["-o", "a.wav", "--subtitles=missing/a.srt"], "its folder does not exist"),
        (["-o", "a.wav", "--format=mp3"], "are for --batch"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(say, tmp_path, monkeypatch, flags, cause):
    monkeypatch.chdir(tmp_path)
    outcome = say(TEXT, *flags)

    assert outcome.status == 1
    assert cause in outcome.stderr
    assert not list(tmp_path.iterdir())


def test_subtitles_have_no_markup_and_are_off_the_screen_in_a_pause(say, tmp_path):
    for kind in ("srt", "vtt"):
        say(DOCUMENT, "-o", tmp_path / "a.mp3", "--subtitles", tmp_path / f"a.{kind}")

    cues = list(srt.parse((tmp_path / "a.srt").read_text("utf-8")))
    assert [" ".join(cue.content.split()) for cue in cues] == SHOWN
    assert (cues[2].start - cues[1].end).total_seconds() == pytest.approx(2, abs=0.2)
    assert cues[-1].end.total_seconds() <= soundfile.info(tmp_path / "a.mp3").duration + 0.001

    captions = webvtt.read(tmp_path / "a.vtt")
    assert [caption.start for caption in captions] == [
        srt.timedelta_to_srt_timestamp(cue.start).replace(",", ".") for cue in cues
    ]
    assert captions[-1].raw_text == "Milk is free if 1 &lt; 2"


def test_a_long_sentence_is_cut_into_cues_of_two_short_lines_that_do_not_overlap():
    words = [Word("table", 0.3 * n, 6 * n, 6 * n + 5, 0.3 * n + 0.25) for n in range(100)]
    subtitles = Subtitles("srt")
    list(subtitles.follow([Chunk(np.zeros(30, np.int16), 1, words)]))
    cues = list(srt.parse(subtitles.render()))

    assert sum(len(cue.content.split()) for cue in cues) == 100
    for cue, following in pairwise(cues):
        assert [len(line) for line in cue.content.splitlines()] == [41, 41]
        assert cue.start < cue.end <= following.start
