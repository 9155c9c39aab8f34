"""A bundle: everything a model needs to speak, in one folder, with a manifest of content hashes."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

FORMAT = 1
MANIFEST = "manifest.json"
STAGES = "temporal", "depth", "codec"  # those that speak. A model that clones also has an "encoder", or two
VOICE_FILE = "voice.{}.safetensors"  # by its place in `voices`, for a model that is told its voice

# How a graph names the tensors that hold a stage's state, a row per slot.
STATE = "state."  # an input
NEXT = "next."  # an output: the new value of the rows that ran
CACHE = "cache."  # an output that is written in place, into the memory of its input
UNREAD = "logits"  # an output for tests of equality only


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

    @property
    def frame_s(self) -> float:
        return self.frame_samples / self.sample_rate

    @property
    def frames_a_call(self) -> int:
        """What the codec reads to decode one frame."""
        return self.lookahead_frames + 1

    @property
    def sha256(self) -> str:
        """Names its whole content, wherever it lies."""
        content = {key: value for key, value in asdict(self).items() if key != "folder"}
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

    def graph(self, stage: str, operation: str = "step") -> Path:
        return self.folder / self.stages[stage][operation]

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        path = folder / MANIFEST
        try:
            manifest = json.loads(path.read_bytes())
            if manifest["format"] != FORMAT:
                raise BundleError(f"{path} has format {manifest['format']!r}; this Tritone reads {FORMAT}: upgrade it")
            return cls(folder, **{f.name: manifest[f.name] for f in fields(cls)[1:]})
        except (OSError, ValueError, TypeError) as error:
            raise BundleError(f"cannot read {path}: {error}") from error
        except KeyError as error:
            raise BundleError(f"{path} lacks the key {error}") from error

    def write_manifest(self) -> None:
        manifest = {"format": FORMAT} | {key: value for key, value in asdict(self).items() if key != "folder"}
        (self.folder / MANIFEST).write_text(json.dumps(manifest, indent=1), "utf-8")

    def verify(self) -> "Bundle":
        def check(name: str) -> None:
            path = self.folder / name
            if not path.is_file() or digest(path) != self.files[name]:
                raise BundleError(f"{path} is missing or damaged: build the bundle again")

        with ThreadPoolExecutor() as threads:
            list(threads.map(check, self.files))
        return self


def digest(path: Path) -> str:
    sha256 = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            sha256.update(block)
    return sha256.hexdigest()
