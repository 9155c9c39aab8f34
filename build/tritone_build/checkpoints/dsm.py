"""The loader of the built-in voice, and of other checkpoints that its recipe writes."""

from pathlib import Path
from typing import Any, Self

from . import piper
from .files import CONFIG, Download, no_download, read_json, require_files
from .moshi import MoshiCheckpoint, naming_missing_keys
from .protocol import Config
from .tensors import Weights

BUILTIN = Path(__file__).parents[1] / "builtin"


class DsmCheckpoint(MoshiCheckpoint):
    """A small DSM model with one voice.

    Its codec is `harmonic`, or in older checkpoints `vits`: a codebook and half of a Piper voice.
    """

    family = "dsm"
    has_fixed_voice = True

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        """Takes any folder that no other loader wants, and `open` says what that one lacks."""
        return True

    @classmethod
    def open(
        cls, folder: Path, codebooks: int | None = None, download: Download = no_download
    ) -> Self:
        config = read_json(folder / CONFIG)
        with naming_missing_keys(folder):
            codec = config["tts_config"]["codec"]
            codec_name = codec["codebook"] if codec["type"] == "vits" else codec["weights"]
            checkpoint = cls(folder, config, codec_name)
            names = checkpoint.file_names
        require_files(folder, names, download)
        return checkpoint

    @classmethod
    def shipped_graph(cls, config: Config, stage: str, operation: str) -> Path | None:
        """The built-in voice's graphs are shipped, so that it can be built without torch."""
        if config != read_json(BUILTIN / CONFIG):
            return None
        return BUILTIN / f"{stage}.{operation}.onnx"

    @property
    def codec(self) -> dict[str, Any]:
        return self.config["tts_config"]["codec"]

    def codec_weights(self) -> Weights:
        own = super().codec_weights()
        if self.codec["type"] != "vits":
            return own
        return own | piper.sound_convolutions(piper.voice(self.codec))
