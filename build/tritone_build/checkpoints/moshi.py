"""The layout of the `moshi` package, which Kyutai's checkpoints and the built-in voice share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sentencepiece import SentencePieceProcessor

from tritone_backend.bundles.manifest import BundleError

from .files import CONFIG, damaged
from .protocol import Checkpoint, Config
from .tensors import Weights, read_safetensors


@dataclass(frozen=True)
class MoshiCheckpoint(Checkpoint):
    """A folder whose config names three files: a tokenizer, a codec and the transformers."""

    folder: Path
    config: Config
    codec_name: str  # the file that holds the codec's weights

    tokenizer_name = "tokenizer.model"

    @classmethod
    def operations(cls, config: Config, stage: str) -> list[str]:
        """A model that attends to its voice reads that voice once, in `prefill`."""
        if stage == "temporal" and config.get("cross_attention"):
            return ["prefill", "step"]
        return ["step"]

    @property
    def file_names(self) -> list[str]:
        return [self.config["tokenizer_name"], self.codec_name, self.config["moshi_name"]]

    @property
    def files(self) -> list[Path]:
        return [self.folder / name for name in self.file_names]

    def tokenizer(self) -> bytes:
        path = self.folder / self.config["tokenizer_name"]
        content = path.read_bytes()
        try:
            pieces = len(SentencePieceProcessor(model_proto=content))
        except RuntimeError as error:
            raise damaged(path, error) from error

        max_pieces = self.config["text_card"]
        if not 0 < pieces <= max_pieces:
            raise damaged(path, f"it has {pieces} pieces, and the model reads {max_pieces}")
        return content

    def weights(self) -> dict[str, Weights]:
        transformers = read_safetensors(self.folder / self.config["moshi_name"])
        return {"temporal": transformers, "depth": transformers, "codec": self.codec_weights()}

    def codec_weights(self) -> Weights:
        return read_safetensors(self.folder / self.codec_name)


@contextmanager
def naming_missing_keys(folder: Path) -> Iterator[None]:
    """Turns a failed look-up in the folder's config into an error that names the file."""
    try:
        yield
    except (KeyError, TypeError) as error:
        raise BundleError(
            f"{folder / CONFIG} is not the config of a DSM checkpoint: it lacks {error}"
        ) from error
