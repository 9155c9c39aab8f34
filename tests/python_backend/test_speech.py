"""A real recogniser listens to speech from a real Triton. `tritone bench --wer` is the full version."""

import re

import pytest

from tritone_loadtest.prompts import PARAGRAPH, SENTENCES


def heard(recogniser, speech):
    assert speech.reason == "complete"
    return recogniser.transcribe(speech.audio, speech.sample_rate)


def test_everyday_sentences_are_understood(client, recogniser):
    texts = SENTENCES[:20]
    transcripts = [heard(recogniser, client.speak(text, seed=seed)) for seed, text in enumerate(texts)]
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
    halves = [recogniser.transcribe(part, speech.sample_rate) for part in (speech.audio[:cut], speech.audio[cut:])]
    assert recogniser.normalize(halves[0]).split()[-1] == "students"
    assert recogniser.normalize(halves[1]).split()[0] == "tomorrow"
