"""The loader of Kyutai's DSM checkpoints, whose codec is Mimi."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Self

from tritone_backend.bundles.manifest import BundleError

from .files import CONFIG, Download, config_value, no_download, read_json, require_files
from .kyutai_voices import Clips, Embeddings
from .mimi import MIMI
from .moshi import MoshiCheckpoint, naming_missing_keys
from .protocol import Config, VoiceSource
from .tensors import Weights

# The most forced steps in one call. A word's tokens and the padding after them nearly always fit.
_PREFILL_CHUNK = 8


class KyutaiCheckpoint(MoshiCheckpoint):
    """One of Kyutai's TTS models. Its config is the published one, with `kyutai_keys` added.

    A model with cross-attention takes a voice as an embedding. One without continues a clip.
    """

    family = "kyutai"
    codec = MIMI
    manifest_format = 2  # for the graphs that take several steps, or make one codebook
    takes_codebooks = True
    checked_commits: ClassVar[Mapping[str, str]] = {
        "kyutai/tts-0.75b-en-public": "816a8498066d454249a08d10ed614bda5276be0e",
        "kyutai/tts-1.6b-en_fr": "f65439609986c392cb12df63938abcc550c3fb15",
    }

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        """Kyutai's configs describe no codec, as theirs is always Mimi."""
        tts_config = config_value(folder, "tts_config")
        return isinstance(tts_config, dict) and "codec" not in tts_config

    @classmethod
    def open(
        cls, folder: Path, codebooks: int | None = None, download: Download = no_download
    ) -> Self:
        config = read_json(folder / CONFIG)
        with naming_missing_keys(folder):
            config |= kyutai_keys(config, codebooks)

            mimi_config_name = config.get("mimi_config_name")
            if mimi_config_name:
                download(mimi_config_name)
                config["mimi"] = read_json(folder / mimi_config_name)

            checkpoint = cls(folder, config, config["mimi_name"])
            names = checkpoint.file_names
        require_files(folder, names, download)
        return checkpoint

    @classmethod
    def operations(cls, config: Config, stage: str) -> list[str]:
        """`first` makes one codebook, for the steps on which the others are still delayed."""
        if stage == "depth":
            return ["step", "first"]
        return super().operations(config, stage)

    @classmethod
    def graph_config(cls, config: Config, stage: str) -> Config:
        """Only depth and the codec depend on how many codebooks were chosen."""
        if stage in ("depth", "codec"):
            return config
        return config | {"codebooks": None}

    @classmethod
    def voice_source(cls, config: Config) -> VoiceSource:
        if config.get("cross_attention"):
            return Embeddings(config)
        return Clips()

    def weights(self) -> dict[str, Weights]:
        stages = super().weights()
        if not self.config["cross_attention"]:
            stages["encoder"] = stages["codec"]
        return stages


def kyutai_keys(config: Config, codebooks: int | None) -> Config:
    """What a bundle adds to the published config."""
    max_codebooks = config["dep_q"]
    if codebooks is not None and not 2 <= codebooks <= max_codebooks:
        raise BundleError(
            f"the number of codebooks must be from 2 to {max_codebooks} for this model, "
            f"not {codebooks}"
        )

    # A model with neither speakers to attend to nor distilled guidance needs a second branch.
    guides_itself = config["cross_attention"] or "cfg" in config["conditioners"]
    return {
        "mimi": {},  # An empty config stands for the published codec.
        "branches": 1 if guides_itself else 2,
        "codebooks": codebooks or max_codebooks,
        "prefill_chunk": _PREFILL_CHUNK,
    }
