"""Fixtures that the whole suite shares: the built-in voice, a real server, and tiny models."""

import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from helpers.support import SEED, clip_samples, has_free_slots, wait_until
from tritone import Client
from tritone_backend.bundles.manifest import STAGES, Bundle
from tritone_backend.launcher.server import launch
from tritone_backend.settings import Settings
from tritone_backend.voices.catalog import Voices
from tritone_backend.voices.cloning import add_voice
from tritone_bench.random_models import random_checkpoints
from tritone_bench.random_models.stand_ins import StandIn
from tritone_bench.reference import reference_packages
from tritone_build.bundler import build

TINY_MODEL_FIXTURES = ("tiny", "any_bundle", "prompted")  # how their names start

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    flags = {
        "--gpu": "run the tests that need a GPU, and no others",
        "--prepare": "with --gpu: fetch and build what they need, and stop",
        "--full": "run the tests that have two sizes at the larger",
    }
    for flag, meaning in flags.items():
        parser.addoption(flag, action="store_true", help=meaning)


def pytest_ignore_collect(collection_path, config):
    """`--gpu` runs tests/gpu/ alone, and a plain run leaves that folder out."""
    needs_gpu = collection_path.parent.name == "gpu"
    if collection_path.match("test_*.py") and needs_gpu != config.getoption("gpu"):
        return True
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group(process_group(item)))


def process_group(item):
    """The tests of one group run in one process, so that a costly fixture is made only once."""
    fixtures = list(item.fixturenames)
    if hasattr(item, "callspec"):  # a parameter can name a fixture too
        fixtures += [value for value in item.callspec.params.values() if isinstance(value, str)]

    if any(name.startswith(TINY_MODEL_FIXTURES) for name in fixtures):
        return "models"
    if "server" in item.fixturenames:
        return "server"
    return item.path.stem


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """Keeps the tests away from the user's own cache and voices."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITONE_HOME", str(tmp_path_factory.mktemp("home")))
        patch.delenv("TRITONE_VOICES", raising=False)
        yield


@pytest.fixture
def size(request):
    """`size(small, full)` gives the second under `--full`, and otherwise the first."""

    def choose(small, full):
        return full if request.config.getoption("full") else small

    return choose


@pytest.fixture(scope="session")
def bundle(home):
    return build("builtin")


@pytest.fixture(scope="session")
def server(bundle):
    """A real Triton with two slots, so that a leaked slot soon shows."""
    two_slots = Settings(str(bundle.folder), slots=2, idle_timeout_s=3, max_load=1000, seed=SEED)
    with launch(two_slots, ports={"grpc": 0, "http": 0, "metrics": 0}) as running:
        yield running


@pytest.fixture
def client(server):
    with Client(server.address(), retries=0) as connected:
        # The last test's cancels may still be on their way.
        wait_until(lambda: has_free_slots(connected, 2))
        yield connected


@pytest.fixture(scope="session")
def recogniser():
    from tritone_loadtest.scoring.recogniser import Recogniser

    return Recogniser()


@pytest.fixture(scope="session")
def moshi():
    os.environ["NO_TORCH_COMPILE"] = "1"  # its own switch
    return pytest.importorskip("moshi", reason="`./run test` installs it")


@pytest.fixture(scope="session")
def reference_process():
    """A process that has the reference packages `pocket-tts` and `qwen-tts`."""
    with reference_packages.process() as process:
        yield process


@dataclass(eq=False)
class Tiny:
    """A tiny random checkpoint, its bundle, and the voices that the bundle was given."""

    folder: Path
    voices: list[Path]
    bundle: Bundle

    @classmethod
    def of(cls, folder, voices, **options):
        bundle = build(str(folder), voices=[str(voice) for voice in voices], **options)
        return cls(folder, voices, bundle)


@pytest.fixture(scope="session")
def tiny_large(home, moshi, tmp_path_factory):
    """Shaped like Kyutai's 1.6B."""
    from helpers import kyutai

    folder = tmp_path_factory.mktemp("large") / "model"
    voices = kyutai.write_tiny(folder, kyutai.LARGE)
    return Tiny.of(folder, voices)


@pytest.fixture(scope="session")
def tiny_small(home, moshi, tmp_path_factory):
    """Shaped like Kyutai's 0.75B."""
    from helpers import kyutai

    folder = tmp_path_factory.mktemp("small") / "model"
    voices = kyutai.write_tiny(folder, kyutai.SMALL)
    return Tiny.of(folder, voices)


@pytest.fixture(scope="session")
def few_codebooks(tiny_large):
    return Tiny.of(tiny_large.folder, tiny_large.voices, codebooks=3)


@pytest.fixture(scope="session", params=["tiny_large", "tiny_small"])
def tiny(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def tiny_pocket(home, reference_process, tmp_path_factory):
    from helpers.reference_runs import TINY_POCKET

    folder = tmp_path_factory.mktemp("pocket") / "model"
    reference_process.submit(
        random_checkpoints.write_pocket, folder, "english", TINY_POCKET
    ).result()
    return Tiny.of(folder, [])


@pytest.fixture(scope="session")
def write_qwen(home, reference_process, tmp_path_factory):
    from helpers.reference_runs import write_tiny_qwen

    def write(kind):
        folder = tmp_path_factory.mktemp(kind) / "model"
        reference_process.submit(write_tiny_qwen, folder, kind).result()
        return Tiny.of(folder, [])

    return write


@pytest.fixture(scope="session")
def tiny_qwen(write_qwen):
    """Base, with the voice ada from a clip and its transcript, and bo from a clip alone."""
    plain = write_qwen("base")
    ada_clip = plain.folder / "ada.wav"
    bo_clip = plain.folder / "bo.wav"
    clip_samples(ada_clip, seconds=1.3, seed=0)
    clip_samples(bo_clip, seconds=1.3, seed=1)
    add_voice(Voices(plain.bundle), "ada", ada_clip.read_bytes(), "Good morning.")
    return Tiny.of(plain.folder, ["ada", bo_clip])


@pytest.fixture(scope="session")
def tiny_custom(write_qwen):
    return write_qwen("custom_voice")


@pytest.fixture(scope="session")
def tiny_design(write_qwen):
    return write_qwen("voice_design")


@pytest.fixture(scope="session")
def tiny_kokoro(home):
    bundle = StandIn.of("kokoro", tiny=True).bundle()
    return Tiny(bundle.folder, [], bundle)


@pytest.fixture(
    scope="session",
    params=["builtin", "tiny_large", "tiny_small", "tiny_pocket", "tiny_qwen", "tiny_kokoro"],
)
def any_bundle(request, bundle):
    """Every family, for the tests that all must pass."""
    if request.param == "builtin":
        return bundle
    return request.getfixturevalue(request.param).bundle


@pytest.fixture(params=STAGES)
def stage_name(request, any_bundle):
    """Each stage that the family speaks with."""
    if request.param not in any_bundle.speaking_stages:
        pytest.skip(f"this family has no {request.param} stage")
    return request.param
