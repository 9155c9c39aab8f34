"""What the bundler asks of a checkpoint, whatever its family."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

from tritone_backend.bundles.manifest import Bundle, BundleError
from tritone_backend.stages import Arrays
from tritone_backend.voices.names import DEFAULT_VOICE

from .files import Download, no_download
from .tensors import Weights

Config = dict[str, Any]
"""A model's settings as JSON values. They are stored in the bundle's manifest."""

MakeTensors = Callable[[Bundle], Arrays]
"""Makes a voice's tensors. It is given the bundle, whose encoder it may need to run."""


@dataclass(frozen=True)
class Voice:
    """A voice that is to go into a bundle."""

    name: str
    sha256: str  # of its source file, or empty if it comes from the checkpoint's own weights
    licence: str | None
    make: MakeTensors


Preset = Callable[[], Voice | None]
"""Fetches one of the voices that come with a model.

It returns None if the publisher turns out not to have it, and raises BundleError if the voice
fails its checks.
"""

UNNAMED_SPEAKER: dict[str, Preset] = {
    DEFAULT_VOICE: partial(Voice, DEFAULT_VOICE, "", None, lambda _: {})
}
"""The presets of a model that has none. It is told of no speaker, and makes one up."""


class VoiceFile(NamedTuple):
    """A file that a voice is made from."""

    path: Path
    licence: str | None = None


class VoiceSource(Protocol):
    """Where a model finds voices other than its presets, and how it reads their files."""

    repository: str  # where they are published, for messages

    def download(self, name: str) -> VoiceFile | None:
        """Fetches a published voice. Returns None if the repository could have no such name."""

    def name_of(self, path: Path) -> str:
        """The name of the voice that is made from this local file."""

    def read(self, path: Path) -> MakeTensors:
        """Checks the file now, before the minutes that a build can take."""


@runtime_checkable
class Mixer(Protocol):
    """A `VoiceSource` whose voices can be blended."""

    def mix(self, voices: Sequence[tuple[float, Arrays]]) -> Arrays:
        """The tensors of a blend, from each voice's weight and tensors."""


class PresetsOnly:
    """The `VoiceSource` of a model that has no voices but its presets."""

    repository = "the model's presets"

    def download(self, name: str) -> VoiceFile | None:
        return None

    def name_of(self, path: Path) -> str:
        return path.stem

    def read(self, path: Path) -> MakeTensors:
        raise BundleError(f"this model cannot make a voice from a file, such as {path}")


class Checkpoint(Protocol):
    """A model's files, opened by its family's loader.

    A loader is a class that inherits from this one, and so gets the defaults below. Its class
    attributes and class methods describe the family, and also serve when only a bundle is at hand.
    """

    config: Config

    family: ClassVar[str]
    """The family's name in a manifest."""

    tokenizer_name: ClassVar[str]
    """The name of the tokenizer's file in a bundle."""

    manifest_format: ClassVar[int] = 1
    """The lowest format of manifest that can hold the family's bundles."""

    takes_codebooks: ClassVar[bool] = False
    """Whether a user can choose how many codebooks the model makes."""

    has_fixed_voice: ClassVar[bool] = False
    """Whether the model's one voice is in its weights, so that it can be given no other.

    The server never sees a loader, so the model's `Family` must say the same.
    """

    checked_commits: ClassVar[Mapping[str, str]] = {}
    """For each hub id, in lower case, the commit whose files the loader was checked against."""

    @classmethod
    def from_name(cls, model: str) -> Self | None:
        """Opens a model by a name of the family's own, which is not a plain hub id."""
        return None

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        """Whether this loader is the one for the folder, which may hold only config.json so far."""

    @classmethod
    def open(
        cls, folder: Path, codebooks: int | None = None, download: Download = no_download
    ) -> Self:
        """Reads the config, and makes sure that the other files are there."""

    @classmethod
    def operations(cls, config: Config, stage: str) -> list[str]:
        """The stage's operations, each of which becomes a graph."""
        return ["step"]

    @classmethod
    def graph_config(cls, config: Config, stage: str) -> Config:
        """The part of the config that the exporter is given for this stage.

        Graphs are cached by it, so models that differ only in other settings share one export.
        """
        return config

    @classmethod
    def shipped_graph(cls, config: Config, stage: str, operation: str) -> Path | None:
        """A graph that comes with Tritone, and so needs no export."""
        return None

    @classmethod
    def voice_source(cls, config: Config) -> VoiceSource:
        """Where the model finds voices other than its presets."""
        return PresetsOnly()

    @property
    def files(self) -> list[Path]:
        """Every file that a bundle's content depends on, other than the configs and the voices.

        The main weights come last. Stored voices are filed under their SHA-256.
        """

    @property
    def codec(self) -> dict[str, Any]:
        """Holds the codec's `sample_rate`, `frame_samples` and `lookahead_frames`."""

    def tokenizer(self) -> bytes:
        """The content of the tokenizer's file in a bundle."""

    def weights(self) -> dict[str, Weights]:
        """The tensors of each stage that the model has. Only temporal and codec are required."""

    def presets(self) -> dict[str, Preset]:
        """The voices that come with the model. The first is the default."""
        return {}


class Model(Protocol):
    """The part of a `Checkpoint` that a bundle's files are made from.

    A benchmark's stand-in, which has random weights and no files, provides only this.
    """

    @property
    def family(self) -> str: ...

    @property
    def config(self) -> Config: ...

    @property
    def codec(self) -> dict[str, Any]: ...

    @property
    def tokenizer_name(self) -> str: ...

    def tokenizer(self) -> bytes: ...

    def weights(self) -> dict[str, Weights]: ...
