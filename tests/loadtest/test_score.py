import json

import numpy as np
import pytest
import soxr

from helpers.support import SENTENCE, tritone
from tritone import Speech
from tritone_bench.peers import Command
from tritone_loadtest.errors import MeasurementError


def test_each_score_falls_for_its_own_kind_of_damage(client, tmp_path):
    client.speak("The train to the coast leaves in a quarter of an hour.", seed=0).save(
        tmp_path / "voice.wav"
    )
    good = client.speak(SENTENCE, seed=0)
    noisy = good.audio // 2 + np.random.default_rng(0).normal(0, 900, len(good.audio)).astype(
        np.int16
    )
    clips = {
        "good": good.audio,
        "noisy": noisy,
        "deep": soxr.resample(good.audio, 2, 3),
        "silent": good.audio * 0,
    }
    for name, audio in clips.items():
        Speech(audio, good.sample_rate, [], None).save(tmp_path / f"{name}.wav")
    lines = [f"{name}|Not used.|voice.wav|{SENTENCE}" for name in clips]
    (tmp_path / "meta.lst").write_text("\n".join(lines))
    result = tritone(
        "score", "meta.lst", "--audio", ".", "--json", "out.json", cwd=tmp_path, text=True
    )
    assert result.returncode == 0, result.stderr
    good, noisy, deep, silent = json.loads((tmp_path / "out.json").read_text())["each"]
    assert good["wer"] < 0.1 and (silent["wer"], silent["naturalness"]) == (1, None)
    assert good["naturalness"] > 3 > 2.7 > noisy["naturalness"]
    assert good["similarity"] > 0.8 > 0.7 > deep["similarity"]


@pytest.mark.parametrize("command", ["cat", "true", "no-such-program", "'"])
def test_a_peer_that_writes_no_wav_is_named(command):
    with pytest.raises(MeasurementError, match="did not write 16-bit mono WAV"):
        Command(command).listen("Hello there, this is not audio.", 0)
