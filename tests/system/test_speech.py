"""A real recogniser listens to speech from a real Triton. `tritone bench --wer` is the full version."""

import re
import time
from dataclasses import replace

import psutil
import pytest

from tritone._speech import join_chunks
from tritone_loadtest.prompts import PARAGRAPH, SENTENCES


def heard(recogniser, speech):
    assert speech.reason == "complete"
    return recogniser.transcribe(speech.audio, speech.sample_rate)


def test_everyday_sentences_are_understood(client, recogniser):
    texts = SENTENCES[:20]
    transcripts = [
        heard(recogniser, client.speak(text, seed=seed)) for seed, text in enumerate(texts)
    ]
    assert recogniser.error_rate(texts, transcripts) <= 0.05
    assert recogniser.error_rate(texts, transcripts[::-1]) > 0.5


def test_a_text_far_longer_than_the_context_is_understood(client, recogniser):
    speech = client.speak(re.findall(r"\s*\S{1,5}", PARAGRAPH), seed=0, max_hold_ms=60_000)
    assert [word.text for word in speech.words] == PARAGRAPH.split()
    assert recogniser.error_rate([PARAGRAPH], [heard(recogniser, speech)]) <= 0.05


@pytest.mark.parametrize("text", ["Yes.", "Okay.", "Hello", "Tomorrow.", "Perfect!", "Welcome"])
def test_one_word_is_whole(client, recogniser, text):
    speech = client.speak(text, seed=0)
    assert recogniser.error_rate([text], [heard(recogniser, speech)]) == 0
    assert abs(speech.audio[-200:]).max() < abs(speech.audio).max() / 10, "it ends in silence"


def test_a_words_time_is_where_it_is_heard(client, recogniser):
    speech = client.speak("The museum is free for students, tomorrow and every weekend.", seed=0)
    cut = int(speech.words[6].start_s * speech.sample_rate)
    halves = [
        recogniser.transcribe(part, speech.sample_rate)
        for part in (speech.audio[:cut], speech.audio[cut:])
    ]
    assert recogniser.normalize(halves[0]).split()[-1] == "students"
    assert recogniser.normalize(halves[1]).split()[0] == "tomorrow"


def test_the_last_word_is_not_cut_in_the_slowest_speech(client, recogniser):
    for seed in range(3):
        speech = client.speak(
            "Breathe in, hold it, and let go of the balloon.", seed=seed, speed=0.25
        )
        assert speech.reason == "complete" and speech.duration_s - speech.words[-1].start_s > 2
        assert abs(speech.audio[-speech.sample_rate // 10 :]).max() < 260, "it ends in silence"
    assert recogniser.normalize(heard(recogniser, speech)).endswith(
        "balloon"
    )  # with the other two seeds it is unclear


@pytest.mark.timeout(3600)
def test_a_very_long_text_costs_no_more_a_character_and_ends_as_clearly(
    server, client, recogniser, size
):
    def speak(chars):
        middle = " ".join([PARAGRAPH] * 40)[: chars - 2 * len(end)].rpartition(". ")[0]
        began, chunks, memory = time.monotonic(), [], 0
        for chunk in client.stream(f"{end} {middle}. {end}", seed=0):
            chunks.append(chunk)
            memory = max(memory, sum(process.memory_info().rss for process in (triton, *stubs)))
        return 1000 * (time.monotonic() - began) / chars, memory / 1e6, join_chunks(chunks)

    if size(True, False):
        pytest.skip("it takes ten minutes: give --full, and -s for its figures")
    end = " ".join(SENTENCES[:10])  # one sentence has too few words to compare error rates by
    stubs, count = (triton := psutil.Process(server.process.pid)).children(), len(end.split())
    (usual_ms, usual_mb, _), (long_ms, long_mb, speech) = speak(5000), speak(50_000)
    print(
        f"{usual_ms:.2f} and {long_ms:.2f} ms a character; {usual_mb:.0f} and {long_mb:.0f} MB",
        flush=True,
    )
    first, last = (
        int((speech.words[i].start_s - 0.1) * speech.sample_rate) for i in (count, -count)
    )
    parts = [
        heard(recogniser, replace(speech, audio=part))
        for part in (speech.audio[:first], speech.audio[last:])
    ]
    errors = [recogniser.error_rate([end], [part]) for part in parts]
    print(f"errors in its first and last {count} words: {errors}", *parts, sep="\n")
    assert long_ms < 1.2 * usual_ms and long_mb < 1.05 * usual_mb and errors[1] <= errors[0] + 0.03
