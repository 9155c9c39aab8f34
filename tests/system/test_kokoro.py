"""Kokoro on its published weights, through a real Triton. `tritone bench` has the full checks.

The voices come from the makers' npm package, which is used for tests alone.
"""

import re
import shutil
import subprocess
import tarfile

import numpy as np
import pytest

from tritone import Client, InvalidError
from tritone_backend.bundles.manifest import BundleError
from tritone_backend.launcher.server import launch
from tritone_backend.runtimes.gpu.agreement import require_agreement
from tritone_backend.runtimes.gpu.torch import TorchStage
from tritone_backend.settings import Settings
from tritone_backend.voices.catalog import Voices
from tritone_bench.reference.published_kokoro import PublishedKokoro
from tritone_bench.tools.against_kokoro import compare_modes
from tritone_build.bundler import build
from tritone_build.checkpoints.kokoro_voices import NAMES, read_styles
from tritone_build.checkpoints.registry import find_checkpoint
from tritone_loadtest.scoring.recogniser import Recogniser
from tritone_loadtest.scoring.score import Scorer

pytestmark = pytest.mark.slow

# The loss of naturalness varies much from clip to clip, so a mean of fewer would be unsteady.
CASES = [
    ("Okay.", "af_heart"),
    ("Got it.", "bm_george"),
    ("Please hold the line.", "am_michael"),
    ("Turn left at the bakery, then cross the bridge.", "bf_emma"),
    ("Goodbye.", "af_heart"),
    ("Who is calling?", "bm_george"),
    ("Is there anything else today?", "am_michael"),
    ("The next train leaves from the far platform.", "bf_emma"),
]


@pytest.fixture(scope="module")
def checkpoint(home, tmp_path_factory):
    """A folder with the hub's files and all 54 voices."""
    if not shutil.which("npm"):
        pytest.skip("the voices come from npm")
    folder = tmp_path_factory.mktemp("kokoro")
    subprocess.run(["npm", "pack", "--silent", "kokoro-js@1.2.1"], cwd=folder, check=True)

    (folder / "voices").mkdir()
    with tarfile.open(folder / "kokoro-js-1.2.1.tgz") as package:
        for member in package:
            voice = re.fullmatch(r"package/(voices/\w+\.bin)", member.name)
            if voice:
                (folder / voice[1]).write_bytes(package.extractfile(member).read())

    on_the_hub = find_checkpoint("kokoro").folder
    for name in ("config.json", "tokenizer.json", "onnx"):
        (folder / name).symlink_to(on_the_hub / name)
    return folder


@pytest.fixture(scope="module")
def kokoro(checkpoint):
    return build(str(checkpoint))


@pytest.fixture(scope="module")
def caller(kokoro):
    settings = Settings(str(kokoro.folder), slots=2, max_load=1000)
    with launch(settings, warm_up=False) as running, Client(running.address()) as connected:
        yield connected


@pytest.fixture(scope="module")
def polyglot():
    """In Spanish and French, `whisper-base` hears 2027 as 2017, in the exact mode too."""
    return Recogniser("openai/whisper-small")


@pytest.fixture(scope="module")
def exact(caller):
    return [caller.speak(text, voice=voice, exact=True) for text, voice in CASES]


def test_the_exact_mode_matches_the_published_graph(checkpoint, kokoro, exact):
    published = PublishedKokoro(checkpoint / "onnx/model.onnx", kokoro)
    matches = [published.compare(*case, speech) for case, speech in zip(CASES, exact, strict=True)]

    assert all(match.same_durations for match in matches)
    assert 0 < np.mean([match.spectral_distance_db for match in matches]) < 0.5


def test_streamed_speech_is_as_good_as_the_exact_modes(caller, exact):
    streamed = [caller.speak(text, voice=voice) for text, voice in CASES]
    scores = compare_modes(CASES, streamed, exact, Scorer())

    assert scores["streamed"]["naturalness"] > scores["exact"]["naturalness"] - 0.05
    assert scores["streamed"]["worst_naturalness_loss"] < 0.2
    assert scores["streamed"]["worst_level_change_db"] < 1.5
    assert scores["streamed"]["wer"] <= scores["exact"]["wer"] < 0.1


@pytest.mark.parametrize(
    ("options", "language", "text", "expected"),
    [
        ({"voice": "ef_dora"}, "es", "Pagó 45 € el 12/03/2027.", r"45 ?(euros|€).* 12 de marzo"),
        ({"language": "fr"}, "fr", "Il a payé 45 € le 12/03/2027.", r"45 ?(euros|€).* 12 mars"),
        (
            {"voice": "pm_alex+pf_dora"},
            "pt",
            "Pagou 45 € em 12/03/2027.",
            r"45 ?(euros|€).* 12 de março",
        ),
    ],
    ids=["es", "fr", "pt"],
)
def test_a_sum_and_a_date_are_understood_in_the_voices_language(
    caller, polyglot, options, language, text, expected
):
    speech = caller.speak(text, **options)
    heard = polyglot.transcribe(speech.audio, speech.sample_rate, language)
    assert re.search(f"{expected}.* 2027", heard), heard


def test_every_voice_with_phonemes_is_served_and_speaks_only_its_own_language(caller):
    assert [voice.name for voice in caller.voices()] == NAMES

    with pytest.raises(InvalidError, match="speaks english: for spanish, choose one such as ef_"):
        caller.speak("Hola.", voice="af_bella", language="es")
    with pytest.raises(InvalidError, match="does not speak german"):
        caller.speak("Hallo.", language="de")


def test_a_bundle_can_be_built_with_a_file_and_a_blend_but_not_with_a_japanese_voice(checkpoint):
    bella, sky = (read_styles(checkpoint / f"voices/af_{name}.bin") for name in ("bella", "sky"))
    from_a_file = str(checkpoint / "voices/if_sara.bin")
    bundle = build(str(checkpoint), voices=["af_bella(3)+af_sky", from_a_file])

    assert bundle.voices == ["af_bella(3)+af_sky", "if_sara"]
    assert np.allclose(Voices(bundle).tensors(0)["styles"], 0.75 * bella + 0.25 * sky)
    for japanese in ("jf_alpha", str(checkpoint / "voices/jf_alpha.bin")):
        with pytest.raises(BundleError, match="cannot turn Japanese"):
            build(str(checkpoint), voices=[japanese])


def test_the_trial_of_a_compiled_codec_stays_finite_on_the_published_weights(kokoro):
    require_agreement(TorchStage(kokoro, "codec", 1, "cpu"))
