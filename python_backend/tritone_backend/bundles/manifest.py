"""A bundle is a folder with all that a model needs to speak, and a manifest that describes it."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from .validation import (
    MANIFEST,
    MAX_MANIFEST_BYTES,
    BundleError,
    check_files,
    check_format,
    expect,
    is_file_name,
    parse_manifest,
)

# The latest format. A bundle has the lowest format that can hold it. Format 2 has graphs that a
# reader of format 1 cannot run: packed projections for Qwen3-TTS, and several steps in one call for
# Kyutai's models.
FORMAT = 2

# The stages that speak, in their order. A model that clones voices also has one or two encoders.
STAGES = ("temporal", "depth", "codec")
_REQUIRED_STAGES = ("temporal", "codec")

# The file of a voice that a bundle comes with, by that voice's index in `voices`.
VOICE_FILE = "voice.{}.safetensors"

# A graph names the tensors that hold a stage's state with these prefixes. Each has a row per slot.
STATE = "state."  # an input
NEXT = "next."  # an output: the new value of the rows that ran
CACHE = "cache."  # an output that is written in place, into the memory of its input

UNREAD = "logits"  # an output that only tests of equality read

_MAX_SETTING = 1_000_000


@dataclass(frozen=True)
class Bundle:
    """A built model: its folder, and what the manifest there says."""

    folder: Path
    family: str
    sample_rate: int
    frame_samples: int
    lookahead_frames: int  # the codec needs this many frames after the last that it decodes
    voices: list[str]
    stages: dict[str, dict[str, str]]  # `stages[stage][operation]` is the name of a graph's file
    config: dict[str, Any]  # the family's own settings
    files: dict[str, str]  # each file's SHA-256, by its name
    format: int = 1

    @property
    def frame_s(self) -> float:
        return self.frame_samples / self.sample_rate

    @property
    def frames_a_call(self) -> int:
        """How many frames the codec reads to decode one."""
        return self.lookahead_frames + 1

    @property
    def speaking_stages(self) -> tuple[str, ...]:
        """Those of `STAGES` that this model has. One that makes a frame in one go has no depth."""
        return tuple(name for name in STAGES if name in self.stages)

    @property
    def manifest(self) -> dict[str, Any]:
        """The JSON of its manifest, with the format first."""
        return {"format": self.format, **self._content()}

    @property
    def sha256(self) -> str:
        """A name for its whole content, which is the same wherever the bundle lies."""
        canonical = json.dumps(self._content(), sort_keys=True)
        return hashlib.sha256(canonical.encode()).hexdigest()

    def graph(self, stage: str, operation: str = "step") -> Path:
        return self.folder / self.stages[stage][operation]

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        """Reads and checks the manifest. Only `verify` looks at the other files."""
        path = folder / MANIFEST
        try:
            with path.open("rb") as file:
                content = file.read(MAX_MANIFEST_BYTES + 1)
        except OSError as error:
            raise BundleError(f"cannot read {path}: {error}") from error

        manifest = parse_manifest(content, source=str(path))
        return cls.of(folder, manifest, source=str(path))

    @classmethod
    def of(cls, folder: Path, manifest: Any, source: str) -> "Bundle":
        """Makes a bundle from a manifest's JSON, which is not trusted. Errors call it `source`."""
        check_format(manifest, FORMAT, source)
        keys = [field.name for field in fields(cls) if field.name != "folder"]
        for key in keys:
            if key not in manifest:
                raise BundleError(f"{source} lacks the key {key!r}")

        bundle = cls(folder, **{key: manifest[key] for key in keys})
        _check_settings(bundle, source)
        _check_stages(bundle.stages, source)
        check_files(bundle.files, source, "files")
        return bundle

    def manifest_json(self) -> str:
        return json.dumps(self.manifest, indent=1)

    def write_manifest(self) -> None:
        (self.folder / MANIFEST).write_text(self.manifest_json(), "utf-8")

    def verify(self) -> "Bundle":
        """Hashes every file. Returns the bundle, or raises BundleError for the first bad file."""

        def check(name: str) -> None:
            path = self.folder / name
            if not path.is_file() or digest(path) != self.files[name]:
                raise BundleError(f"{path} is missing or damaged: build the bundle again")

        with ThreadPoolExecutor() as threads:
            list(threads.map(check, self.files))
        return self

    def _content(self) -> dict[str, Any]:
        content = asdict(self)
        del content["folder"]
        del content["format"]
        return content


def is_kv_cache(state: str) -> bool:
    """Whether the state of this name is a KV cache.

    Such a state is [rows, heads, positions, head size], and is filled up to the row's `position`.
    """
    return state.startswith(("key", "value"))


def digest(path: Path) -> str:
    """The file's SHA-256, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _check_settings(bundle: Bundle, source: str) -> None:
    expect(isinstance(bundle.family, str), source, "family", "a string", bundle.family)

    for key, least in (("sample_rate", 1), ("frame_samples", 1), ("lookahead_frames", 0)):
        value = getattr(bundle, key)
        is_in_range = type(value) is int and least <= value <= _MAX_SETTING
        expect(is_in_range, source, key, f"a whole number from {least} to a million", value)

    voices = bundle.voices
    are_names = isinstance(voices, list) and all(isinstance(voice, str) for voice in voices)
    expect(are_names, source, "voices", "a list of names", voices)

    expect(isinstance(bundle.config, dict), source, "config", "a map", bundle.config)
    if "tokenizer_name" in bundle.config:
        name = bundle.config["tokenizer_name"]
        expect(is_file_name(name), source, "tokenizer_name", "a plain file name", name)


def _check_stages(stages: Any, source: str) -> None:
    has_required = isinstance(stages, dict) and all(name in stages for name in _REQUIRED_STAGES)
    expect(has_required, source, "stages", f"a map with {_REQUIRED_STAGES}", stages)

    rule = "a map of step and others to plain file names"
    for stage, graphs in stages.items():
        has_step = isinstance(graphs, dict) and "step" in graphs
        is_valid = has_step and all(is_file_name(name) for name in graphs.values())
        expect(is_valid, source, f"the stage {stage!r}", rule, graphs)
