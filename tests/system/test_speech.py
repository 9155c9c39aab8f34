"""A real recogniser listens to speech from a real Triton.

`tritone bench --quality` is the full version.
"""

import re
import statistics
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import psutil
import pytest

from tritone import Speech
from tritone._speech import join_chunks
from tritone_loadtest.prompts import PARAGRAPH, SENTENCES
from tritone_loadtest.scoring.audio import loudness_lufs

AUDIBLE_PEAK = 260  # -42 dBFS


def heard(recogniser, speech):
    assert speech.reason == "complete"
    return recogniser.transcribe(speech.audio, speech.sample_rate)


def heard_in_a_row(recogniser, speeches):
    """Whisper takes as long over one sentence as over 30 s, so it is played several at a time."""
    rate = speeches[0].sample_rate
    pause = np.zeros(rate // 2, np.int16)
    parts = []
    for speech in speeches:
        assert speech.reason == "complete"
        parts += [speech.audio, pause]
    return recogniser.transcribe(np.concatenate(parts), rate)


def test_everyday_sentences_are_understood(client, recogniser):
    texts = []
    transcripts = []
    for first in range(0, 20, 5):
        seeds = range(first, first + 5)
        speeches = [client.speak(SENTENCES[seed], seed=seed) for seed in seeds]
        texts.append(" ".join(SENTENCES[seed] for seed in seeds))
        transcripts.append(heard_in_a_row(recogniser, speeches))

    assert recogniser.error_rate(texts, transcripts) <= 0.05
    assert recogniser.error_rate(texts, transcripts[::-1]) > 0.5, "the wrong texts would pass too"


def test_a_text_far_longer_than_the_context_is_understood(client, recogniser):
    fragments = re.findall(r"\s*\S{1,5}", PARAGRAPH)
    speech = client.speak(fragments, seed=0, max_hold_ms=60_000)

    assert [word.text for word in speech.words] == PARAGRAPH.split()
    assert recogniser.error_rate([PARAGRAPH], [heard(recogniser, speech)]) <= 0.05


@pytest.mark.parametrize("text", ["Yes.", "Okay.", "Hello", "Tomorrow.", "Perfect!", "Welcome"])
def test_one_word_is_whole(client, recogniser, text):
    speech = client.speak(text, seed=0)

    assert recogniser.error_rate([text], [heard(recogniser, speech)]) == 0
    assert abs(speech.audio[-200:]).max() < abs(speech.audio).max() / 10, "it ends in silence"


def test_speech_has_its_stated_loudness_and_does_not_clip(client):
    speeches = [client.speak(text, seed=0) for text in SENTENCES[:12]]

    assert statistics.median(map(loudness_lufs, speeches)) == pytest.approx(-20, abs=1)
    samples = np.concatenate([speech.audio for speech in speeches])
    assert np.mean(abs(samples) == 32767) < 1e-5


def test_a_words_time_is_where_it_is_heard(client, recogniser):
    speech = client.speak("The museum is free for students, tomorrow and every weekend.", seed=0)
    tomorrow = int(speech.words[6].start_s * speech.sample_rate)

    before = recogniser.transcribe(speech.audio[:tomorrow], speech.sample_rate)
    after = recogniser.transcribe(speech.audio[tomorrow:], speech.sample_rate)
    assert recogniser.normalize(before).split()[-1] == "students"
    assert recogniser.normalize(after).split()[0] == "tomorrow"


def slowest_speech(client, seed):
    return client.speak("Breathe in, hold it, and let go of the balloon.", seed=seed, speed=0.25)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_last_word_is_not_cut_in_the_slowest_speech(client, seed):
    speech = slowest_speech(client, seed)

    assert speech.reason == "complete"
    assert speech.duration_s - speech.words[-1].start_s > 2
    last_tenth_of_a_second = speech.audio[-speech.sample_rate // 10 :]
    assert abs(last_tenth_of_a_second).max() < AUDIBLE_PEAK, "it ends in silence"


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_last_word_is_understood(client, recogniser, seed):
    speech = client.speak("Breathe in, hold it, and let go of the balloon.", seed=seed)
    assert recogniser.normalize(heard(recogniser, speech)).endswith("balloon")


@pytest.mark.xfail(
    reason='at a quarter of its speed, "balloon" is heard as "blue", and the teacher\'s as "blow"',
    raises=AssertionError,
)
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_last_word_is_understood_in_the_slowest_speech(client, recogniser, seed):
    transcript = heard(recogniser, slowest_speech(client, seed))
    assert recogniser.normalize(transcript).endswith("balloon")


class LongRun(NamedTuple):
    """A long text's speech, and what it cost the server."""

    speech: Speech
    ms_a_char: float
    peak_memory_mb: float


def speak_at_length(server, client, ends, chars):
    """Speaks a text of about this length, which starts and finishes with `ends`."""
    filler = " ".join([PARAGRAPH] * 40)[: chars - 2 * len(ends)]
    whole_sentences, _, _ = filler.rpartition(". ")
    triton = psutil.Process(server.process.pid)
    processes = [triton, *triton.children()]

    began_at = time.monotonic()
    chunks = []
    peak_bytes = 0
    for chunk in client.stream(f"{ends} {whole_sentences}. {ends}", seed=0):
        chunks.append(chunk)
        peak_bytes = max(peak_bytes, sum(process.memory_info().rss for process in processes))
    took_s = time.monotonic() - began_at
    return LongRun(join_chunks(chunks), 1000 * took_s / chars, peak_bytes / 1e6)


@pytest.mark.timeout(3600)
def test_a_very_long_text_costs_no_more_a_character_and_ends_as_clearly(
    server, client, recogniser, size
):
    if size(True, False):
        pytest.skip("it takes ten minutes: give --full, and -s for its figures")

    ends = " ".join(SENTENCES[:10])  # one sentence has too few words to compare error rates by
    usual = speak_at_length(server, client, ends, 5000)
    long = speak_at_length(server, client, ends, 50_000)
    print(f"{usual.ms_a_char:.2f} and {long.ms_a_char:.2f} ms a character")
    print(f"{usual.peak_memory_mb:.0f} and {long.peak_memory_mb:.0f} MB", flush=True)

    speech = long.speech
    word_count = len(ends.split())

    def just_before(word):
        return int((word.start_s - 0.1) * speech.sample_rate)

    def error_rate(audio):
        transcript = heard(recogniser, replace(speech, audio=audio))
        print(transcript)
        return recogniser.error_rate([ends], [transcript])

    first_errors = error_rate(speech.audio[: just_before(speech.words[word_count])])
    last_errors = error_rate(speech.audio[just_before(speech.words[-word_count]) :])
    print(f"errors in its first and last {word_count} words: {first_errors}, {last_errors}")

    assert long.ms_a_char < 1.2 * usual.ms_a_char
    assert long.peak_memory_mb < 1.05 * usual.peak_memory_mb
    assert last_errors <= first_errors + 0.03
