"""A bundle: everything a model needs to speak, in one folder, with a manifest of content hashes."""

import hashlib
import json
import re
import reprlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

# Format 2 has graphs that a reader of format 1 cannot run: packed projections for Qwen3-TTS, and several steps a
# call for Kyutai's models. A bundle has the lowest format that holds it.
FORMAT = 2
MANIFEST = "manifest.json"
_REQUIRED_STAGES = "temporal", "codec"
STAGES = (
    "temporal",
    "depth",
    "codec",
)  # those that speak. A model that clones also has an "encoder", or two
VOICE_FILE = "voice.{}.safetensors"  # by its place in `voices`, for a model that is told its voice

# How a graph names the tensors that hold a stage's state, a row per slot.
STATE = "state."  # an input
NEXT = "next."  # an output: the new value of the rows that ran
CACHE = "cache."  # an output that is written in place, into the memory of its input
UNREAD = "logits"  # an output for tests of equality only

MAX_MANIFEST_BYTES = 4 << 20
MAX_FILES = 4096
_MAX_DEPTH = 32
# What every system takes for a file in the folder itself. Windows drops a final dot, and has devices in every folder.
_FILE_NAME = re.compile(
    r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))\w[\w.-]{0,127}(?<!\.)", re.ASCII | re.IGNORECASE
)


class BundleError(Exception):
    """A model cannot be built or opened. The message says why."""


@dataclass(frozen=True)
class Bundle:
    folder: Path
    family: str
    sample_rate: int
    frame_samples: int
    lookahead_frames: int  # the codec needs this many frames after the last that it decodes
    voices: list[str]
    stages: dict[str, dict[str, str]]  # stage: operation: graph file
    config: dict[str, Any]  # the family's own settings
    files: dict[str, str]  # name: SHA-256
    format: int = 1

    @property
    def frame_s(self) -> float:
        return self.frame_samples / self.sample_rate

    @property
    def frames_a_call(self) -> int:
        """What the codec reads to decode one frame."""
        return self.lookahead_frames + 1

    @property
    def speaking_stages(self) -> tuple[str, ...]:
        """Those of `STAGES` that this model has. One that makes a frame in one go has no depth."""
        return tuple(name for name in STAGES if name in self.stages)

    @property
    def manifest(self) -> dict[str, Any]:
        return {"format": self.format} | {
            key: value for key, value in asdict(self).items() if key != "folder"
        }

    @property
    def sha256(self) -> str:
        """Names its whole content, wherever it lies."""
        content = {key: value for key, value in self.manifest.items() if key != "format"}
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

    def graph(self, stage: str, operation: str = "step") -> Path:
        return self.folder / self.stages[stage][operation]

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        path = folder / MANIFEST
        try:
            with path.open("rb") as file:
                content = file.read(MAX_MANIFEST_BYTES + 1)
        except OSError as error:
            raise BundleError(f"cannot read {path}: {error}") from error
        return cls.of(folder, parse_manifest(content, str(path)), str(path))

    @classmethod
    def of(cls, folder: Path, manifest: Any, source: str) -> "Bundle":
        """From a manifest's JSON, which is not trusted. Errors call it `source`."""
        check_format(manifest, FORMAT, source)
        try:
            bundle = cls(folder, **{f.name: manifest[f.name] for f in fields(cls)[1:]})
        except KeyError as error:
            raise BundleError(f"{source} lacks the key {error}") from error
        _check_fields(bundle, source)
        return bundle

    def write_manifest(self) -> None:
        (self.folder / MANIFEST).write_text(json.dumps(self.manifest, indent=1), "utf-8")

    def verify(self) -> "Bundle":
        def check(name: str) -> None:
            path = self.folder / name
            if not path.is_file() or digest(path) != self.files[name]:
                raise BundleError(f"{path} is missing or damaged: build the bundle again")

        with ThreadPoolExecutor() as threads:
            list(threads.map(check, self.files))
        return self


def is_kv_cache(state: str) -> bool:
    """Whether the state of this name is [rows, heads, positions, lanes], and filled up to the row's `position`."""
    return state.startswith(("key", "value"))


def parse_manifest(content: bytes, source: str) -> Any:
    if len(content) > MAX_MANIFEST_BYTES:
        raise BundleError(f"{source} is larger than {MAX_MANIFEST_BYTES >> 20} MiB")
    try:
        level = [manifest := json.loads(content)]
        for _ in range(
            _MAX_DEPTH
        ):  # what the parser can read may still be too deep to copy or to hash
            level = [
                v
                for x in level
                if isinstance(x, dict | list)
                for v in (x.values() if isinstance(x, dict) else x)
            ]
        if level:
            raise RecursionError
    except RecursionError:
        raise BundleError(f"{source} is nested more than {_MAX_DEPTH} deep") from None
    except ValueError as error:
        raise BundleError(f"cannot read {source}: {error}") from error
    return manifest


def expect(holds: object, source: str, what: str, rule: str, value: Any) -> None:
    if not holds:
        raise BundleError(f"{source}: {what} must be {rule}, not {reprlib.repr(value)}")


def check_format(manifest: Any, known: int, source: str) -> None:
    """`known` is the latest format. Every one before it is read too."""
    expect(isinstance(manifest, dict), source, "a manifest", "a JSON object", manifest)
    if "format" not in manifest:
        raise BundleError(f"{source} lacks the key 'format'")
    expect(type(found := manifest["format"]) is int, source, "format", "a whole number", found)
    if not 1 <= found <= known:
        raise BundleError(f"{source} has format {found}; this Tritone reads {known}: upgrade it")


def check_files(files: Any, source: str, what: str) -> None:
    """Of names and hashes. No name can lead out of a folder."""
    expect(
        isinstance(files, dict) and len(files) <= MAX_FILES,
        source,
        what,
        f"a map of at most {MAX_FILES}",
        files,
    )
    taken = {MANIFEST}
    for name, sha256 in files.items():
        expect(_is_name(name), source, f"a name in {what}", "a plain file name", name)
        expect(
            name.lower() not in taken,
            source,
            f"a name in {what}",
            "no other file's, in either case",
            name,
        )
        taken.add(name.lower())
        is_hash = isinstance(sha256, str) and re.fullmatch("[0-9a-f]{64}", sha256)
        expect(is_hash, source, f"the hash of {name}", "a SHA-256 in lower case", sha256)


def _is_name(name: Any) -> bool:
    return isinstance(name, str) and bool(_FILE_NAME.fullmatch(name))


def _check_fields(bundle: Bundle, source: str) -> None:
    def field(key: str, holds: object, rule: str) -> None:
        expect(holds, source, key, rule, getattr(bundle, key))

    field("family", isinstance(bundle.family, str), "a string")
    for key, least in (("sample_rate", 1), ("frame_samples", 1), ("lookahead_frames", 0)):
        value = getattr(bundle, key)
        field(
            key,
            type(value) is int and least <= value <= 1e6,
            f"a whole number from {least} to a million",
        )
    field(
        "voices",
        isinstance(bundle.voices, list) and all(isinstance(v, str) for v in bundle.voices),
        "a list of names",
    )
    field("config", isinstance(bundle.config, dict), "a map")
    tokenizer = bundle.config.get("tokenizer_name", "none")
    expect(_is_name(tokenizer), source, "tokenizer_name", "a plain file name", tokenizer)
    field(
        "stages",
        isinstance(bundle.stages, dict) and set(_REQUIRED_STAGES) <= set(bundle.stages),
        f"a map with {STAGES}",
    )
    for stage, graphs in bundle.stages.items():
        holds = (
            isinstance(graphs, dict) and "step" in graphs and all(map(_is_name, graphs.values()))
        )
        expect(
            holds,
            source,
            f"the stage {stage!r}",
            "a map of step and others to plain file names",
            graphs,
        )
    check_files(bundle.files, source, "files")


def digest(path: Path) -> str:
    sha256 = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            sha256.update(block)
    return sha256.hexdigest()
