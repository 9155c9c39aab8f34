"""What pauses, rates, phonemes and the volume do to the audio, in the real engine."""

import numpy as np
import pytest

from helpers.support import SENTENCE, same_frames, same_speech

AUDIBLE_PEAK = 260  # -42 dBFS


def longest_silence(speech):
    """When it starts and how long it lasts, in seconds."""
    sounds = np.flatnonzero(np.abs(speech.audio) >= AUDIBLE_PEAK)
    edges = np.array([0, *sounds, len(speech.audio)]) / speech.sample_rate
    longest = np.diff(edges).argmax()
    return edges[longest], edges[longest + 1] - edges[longest]


@pytest.mark.parametrize("speed", [1, 1.5])
def test_a_break_is_silent_for_its_time_and_the_next_word_starts_after_it(
    any_bundle, new_rig, speed
):
    speech = new_rig(any_bundle).say('Hold on.<break time="2s"/>Thanks.', speed=speed).speech

    start_s, length_s = longest_silence(speech)
    assert length_s == pytest.approx(2, abs=any_bundle.frame_s)
    assert [word.text for word in speech.words] == ["Hold", "on.", "Thanks."]
    assert speech.words[1].start_s <= start_s
    assert speech.words[2].start_s == pytest.approx(start_s + 2, abs=3 * any_bundle.frame_s)


@pytest.mark.parametrize(
    "text", ['<break time="1s"/>Yes.', 'Yes.<break time="1s"/>', "<break time='1s'/>"]
)
def test_a_break_at_either_end_is_kept(rig, text):
    _, length_s = longest_silence(rig.say(text).speech)

    assert length_s == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("text", "pause_s"), [("Our hours\n\nWe open.", 0.7), ("- Tea\n- Milk", 0.45)]
)
def test_the_layout_has_its_natural_pauses(rig, text, pause_s):
    _, length_s = longest_silence(rig.say(text).speech)

    assert length_s == pytest.approx(pause_s, abs=0.01)


def test_a_line_break_in_prose_is_no_pause(rig):
    assert same_frames(rig.say("We open\nat nine."), rig.say("We open at nine."))


def test_marked_up_text_gives_the_same_speech_letter_by_letter(rig):
    text = '# Hi\nWait<break time="0.5s"/> <prosody rate="slow">for <spell>Al</spell></prosody>.'
    streamed = rig.open()
    for letter in text:
        streamed.write(letter)
        rig.run()
    streamed.write("", end=True)
    rig.run()

    assert same_speech(streamed.speech, rig.say(text).speech)


def test_endless_pauses_end_their_own_stream_alone(rig):
    silent = rig.open().write('<break time="10s"/>' * 5000, end=True)
    other = rig.say(SENTENCE)

    assert "limit of 120 s" in str(silent.ending)
    assert other.ending == "complete"


def test_a_rate_changes_only_its_own_words_and_their_times_follow(rig):
    def starts(rate):
        text = f'Good morning. <prosody rate="{rate}">{SENTENCE}</prosody> Thank you all.'
        return np.array([word.start_s for word in rig.say(text).speech.words])

    nearly_plain = np.diff(starts("101%"))
    slow = np.diff(starts("50%"))

    assert slow[0] == nearly_plain[0]
    assert slow[2:-3].sum() == pytest.approx(2 * nearly_plain[2:-3].sum(), rel=0.05)
    assert slow[-1] == pytest.approx(nearly_plain[-1], abs=0.002)


def test_the_built_in_voice_says_the_phonemes_that_it_is_given(rig):
    tagged = rig.say('It is <phoneme alphabet="ipa" ph="ˈblu">red</phoneme>.')

    assert same_frames(tagged, rig.say("It is blue."))
    assert tagged.speech.words[-1].text == "red"


def test_punctuation_that_stands_alone_closes_the_word_before(rig):
    assert same_frames(rig.say("Yes - we can"), rig.say("Yes, we can"))


def test_another_script_is_never_announced(rig):
    assert same_frames(rig.say("Ask 田中.", normalize=False), rig.say("Ask Tian Zhong."))


@pytest.mark.parametrize(
    ("before", "after"), [("Please call Dr.", " Lee."), ("It is $3.", "50 now.")]
)
def test_a_writer_who_hesitates_gets_the_same_speech(rig, before, after):
    caller = rig.open().write(before)
    rig.run()
    rig.now += 0.6
    rig.run()
    caller.write(after, end=True)
    rig.run()

    assert same_frames(caller, rig.say(before + after))


@pytest.mark.parametrize("volume", [0.25, 2])
def test_volume_scales_the_samples_and_clips_none(rig, volume):
    plain = rig.say(SENTENCE).speech
    changed = rig.say(SENTENCE, volume=volume).speech

    is_below_the_limiter = np.abs(plain.audio) < 12_000
    error = changed.audio - volume * plain.audio.astype(float)
    assert np.abs(error[is_below_the_limiter]).max() <= 1
    assert np.abs(changed.audio).max() < 32767
    assert changed.words == plain.words


def test_a_servers_lexicon_lies_under_a_streams_own(bundle, new_rig, tmp_path):
    (tmp_path / "lexicon.txt").write_text("Los Gatos=the town\nNguyen=win\n")
    rig = new_rig(bundle, lexicon=str(tmp_path / "lexicon.txt"))

    caller = rig.say("Nguyen likes Los Gatos.", pronunciations={"Nguyen": "Ben"})

    assert same_frames(caller, rig.say("Ben likes the town."))
    assert [word.text for word in caller.speech.words] == ["Nguyen", "likes", "Los", "Gatos."]
