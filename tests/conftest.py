import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from helpers.support import clip_samples, has_free_slots, wait_until
from tritone import Client
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.launcher.server import launch
from tritone_backend.settings import Settings
from tritone_backend.voices.cloning import add_voice
from tritone_backend.voices.store import Voices
from tritone_bench import random_checkpoints, reference_packages
from tritone_build.bundler import build

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--gpu", action="store_true", help="run the tests that need a GPU, and no others"
    )
    parser.addoption(
        "--prepare",
        action="store_true",
        help="with --gpu: fetch and build what they need, and stop",
    )
    parser.addoption(
        "--full", action="store_true", help="run the tests that have two sizes at the larger"
    )


def pytest_ignore_collect(collection_path, config):
    if collection_path.match("test_*.py") and (
        collection_path.parent.name == "gpu"
    ) != config.getoption("gpu"):
        return True


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Two processes share the tests, in groups, so that the tiny models and the shared server are each made once."""
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        names = [*item.fixturenames, *(value for value in parameters if isinstance(value, str))]
        tiny = any(name.startswith(("tiny", "any_bundle", "prompted")) for name in names)
        group = "models" if tiny else "server" if "server" in item.fixturenames else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITONE_HOME", str(tmp_path_factory.mktemp("home")))
        patch.delenv("TRITONE_VOICES", raising=False)
        yield


@pytest.fixture
def size(request):
    return lambda small, full: full if request.config.getoption("full") else small


@pytest.fixture(scope="session")
def bundle(home):
    return build("builtin")


@pytest.fixture(scope="session")
def server(bundle):
    """A real Triton with two slots, so that a leaked slot soon shows."""
    ports = {"grpc": 0, "http": 0, "metrics": 0}
    with launch(
        Settings(str(bundle.folder), slots=2, idle_timeout_s=3, max_load=1000), ports=ports
    ) as running:
        yield running


@pytest.fixture
def client(server):
    with Client(server.address(), retries=0) as connected:
        wait_until(
            lambda: has_free_slots(connected, 2)
        )  # the last test's cancels may be on their way
        yield connected


@pytest.fixture(scope="session")
def recogniser():
    from tritone_loadtest.scoring.recogniser import Recogniser

    return Recogniser()


@pytest.fixture(scope="session")
def moshi():
    os.environ["NO_TORCH_COMPILE"] = "1"  # its own switch
    return pytest.importorskip("moshi", reason="`./run test` installs it")


@dataclass(eq=False)
class Tiny:
    """A tiny random checkpoint, and the files of the voices that its bundle was given."""

    folder: Path
    voices: list[Path]
    bundle: Bundle

    @classmethod
    def of(cls, folder, voices, **options):
        return cls(folder, voices, build(str(folder), voices=[*map(str, voices)], **options))


@pytest.fixture(scope="session")
def tiny_large(home, moshi, tmp_path_factory):
    from helpers import kyutai

    return Tiny.of(
        folder := tmp_path_factory.mktemp("large") / "model",
        kyutai.write_tiny(folder, kyutai.LARGE),
    )


@pytest.fixture(scope="session")
def tiny_small(home, moshi, tmp_path_factory):
    from helpers import kyutai

    return Tiny.of(
        folder := tmp_path_factory.mktemp("small") / "model",
        kyutai.write_tiny(folder, kyutai.SMALL),
    )


@pytest.fixture(scope="session")
def maker():
    """A process that has `pocket-tts` and `qwen-tts`."""
    with reference_packages.process() as process:
        yield process


@pytest.fixture(scope="session")
def tiny_pocket(home, maker, tmp_path_factory):
    from helpers import reference_runs

    folder = tmp_path_factory.mktemp("pocket") / "model"
    maker.submit(
        random_checkpoints.write_pocket, folder, "english", reference_runs.TINY_POCKET
    ).result()
    return Tiny.of(folder, [])


@pytest.fixture(scope="session")
def write_qwen(home, maker, tmp_path_factory):
    from helpers import reference_runs

    def write(kind):
        maker.submit(
            reference_runs.write_tiny_qwen, folder := tmp_path_factory.mktemp(kind) / "model", kind
        ).result()
        return Tiny.of(folder, [])

    return write


@pytest.fixture(scope="session")
def tiny_qwen(write_qwen):
    """Base, with the voice ada from a clip and its transcript, and bo from a clip alone."""
    plain = write_qwen("base")
    for seed, name in enumerate(("ada", "bo")):
        clip_samples(clip := plain.folder / f"{name}.wav", 1.3, seed)
    add_voice(Voices(plain.bundle), "ada", (plain.folder / "ada.wav").read_bytes(), "Good morning.")
    return Tiny.of(plain.folder, ["ada", clip])


@pytest.fixture(scope="session")
def tiny_custom(write_qwen):
    return write_qwen("custom_voice")


@pytest.fixture(scope="session")
def tiny_design(write_qwen):
    return write_qwen("voice_design")


@pytest.fixture(scope="session")
def few_codebooks(tiny_large):
    return Tiny.of(tiny_large.folder, tiny_large.voices, codebooks=3)


@pytest.fixture(scope="session", params=["tiny_large", "tiny_small"])
def tiny(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(
    scope="session", params=["builtin", "tiny_large", "tiny_small", "tiny_pocket", "tiny_qwen"]
)
def any_bundle(request, bundle):
    """Every family, for the tests that all must pass."""
    return bundle if request.param == "builtin" else request.getfixturevalue(request.param).bundle
