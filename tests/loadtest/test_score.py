"""Scoring real speech, and speech that has been damaged on purpose."""

import json

import numpy as np
import pytest
import soxr

from helpers.support import SENTENCE, tritone
from tritone import Speech
from tritone_bench.peers.command import Command
from tritone_loadtest.errors import MeasurementError


@pytest.mark.slow
def test_each_score_falls_for_its_own_kind_of_damage(client, tmp_path):
    voice = client.speak("The train to the coast leaves in a quarter of an hour.", seed=0)
    voice.save(tmp_path / "voice.wav")

    speech = client.speak(SENTENCE, seed=0)
    noise = np.random.default_rng(0).normal(0, 900, len(speech.audio)).astype(np.int16)
    clips = {
        "good": speech.audio,
        "noisy": speech.audio // 2 + noise,
        "deep": soxr.resample(speech.audio, 2, 3),
        "silent": np.zeros_like(speech.audio),
    }
    for name, audio in clips.items():
        Speech(audio, speech.sample_rate, [], None).save(tmp_path / f"{name}.wav")
    lines = [f"{name}|Not used.|voice.wav|{SENTENCE}" for name in clips]
    (tmp_path / "meta.lst").write_text("\n".join(lines))

    result = tritone("score", "meta.lst", "--audio=.", "--json=out.json", cwd=tmp_path, text=True)

    assert result.returncode == 0, result.stderr
    good, noisy, deep, silent = json.loads((tmp_path / "out.json").read_text())["each"]
    assert good["wer"] < 0.1
    assert silent["wer"] == 1

    assert good["naturalness"] > 3
    assert noisy["naturalness"] < 2.7
    assert silent["naturalness"] is None

    assert good["similarity"] > 0.8
    assert deep["similarity"] < 0.7


@pytest.mark.parametrize("command", ["cat", "true", "no-such-program", "'"])
def test_a_peer_that_writes_no_wav_is_named(command):
    with pytest.raises(MeasurementError, match="did not write 16-bit mono WAV"):
        Command(command).listen("Hello there, this is not audio.", 0)
