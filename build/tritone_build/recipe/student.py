"""The built-in voice's transformers while they are trained."""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from tritone_backend.families.dsm.word_machine import NEW_WORD, NOTHING, PAD
from tritone_build.networks.attention import Tensors, rotary
from tritone_build.networks.dsm import Dsm
from tritone_build.networks.dsm_config import DsmConfig

from .codebook import Codebook
from .examples import IGNORED
from .teacher import PHONEMES

_SOUND_FEATURES = 16
_FEATURES = 64


class Student(nn.Module):
    """A `Dsm` whose big tables are computed from few parameters, so that it learns quickly."""

    loss_weights = (("codes", 1.0), ("words", 0.4))

    def __init__(
        self, config: DsmConfig, codebook: Codebook, pieces: list[str], bfloat16: bool
    ) -> None:
        """`pieces` are the tokenizer's."""
        super().__init__()
        self.in_bfloat16 = bfloat16
        self.dsm = Dsm(config)
        for name, parameter in self.dsm.named_parameters():
            if name.endswith(("out_proj.weight", "linear_out.weight")):
                parameter.data.mul_(0.5)

        self._add_code_parameters(config, codebook)
        self._add_text_parameters(config, pieces)

    def _add_code_parameters(self, config: DsmConfig, codebook: Codebook) -> None:
        """A code's features are a sum of its own, which start as its sound, and its phoneme's.

        A last row is for the id that starts a stream.
        """
        self._labels = F.pad(codebook.labels, (0, 1))
        sounds = F.pad(codebook.sounds(_SOUND_FEATURES), (0, _FEATURES - _SOUND_FEATURES, 0, 1))
        self.own_features = nn.Parameter(0.7 * sounds + 0.1 * torch.randn_like(sounds))
        self.phoneme_features = _normal(PHONEMES, _FEATURES, scale=0.5)
        self.label_features = _normal(2 * PHONEMES, _FEATURES, scale=0.5)

        depth_dim = config.depformer_dim
        self.to_temporal = _normal(config.n_q, _FEATURES, config.dim, scale=0.06)
        self.to_depth = _normal(_FEATURES, depth_dim, scale=0.12)
        self.passes = _normal(config.n_q - 1, depth_dim, scale=0.5)  # tell depth where it is
        self.to_head = _normal(_FEATURES, depth_dim, scale=0.01)
        self.label_head = nn.Parameter(torch.zeros(2 * PHONEMES, depth_dim))
        self.own_head = nn.Parameter(torch.zeros(config.card, depth_dim))

    def _add_text_parameters(self, config: DsmConfig, pieces: list[str]) -> None:
        """A token's vector is a sum over how it is spelled."""
        self.spelling = _spelling([*pieces, "<start>"])
        self.letters = _normal(self.spelling.shape[1], config.dim, scale=0.7)
        self.text_to_depth = _normal(config.dim, config.depformer_dim, scale=0.01)

    def tables(self) -> Tensors:
        """The plain tables of Kyutai's format, which stand in for the `Dsm`'s own."""
        text = self.spelling @ self.letters
        labels = self._labels
        features = self.own_features + self.label_features[labels]
        features = features + self.phoneme_features[labels % PHONEMES]
        head = features[:-1] @ self.to_head + 0.5 * (self.label_head[labels[:-1]] + self.own_head)
        depth_table = features @ self.to_depth

        tables = {"text_emb.weight": text, "depformer_text_emb.weight": text @ self.text_to_depth}
        for codebook, to_temporal in enumerate(self.to_temporal):
            tables[f"emb.{codebook}.weight"] = features @ to_temporal
            tables[f"linears.{codebook}.weight"] = head
        for codebook, offset in enumerate(self.passes):
            tables[f"depformer_emb.{codebook}.weight"] = depth_table + offset
        return tables

    def forward(self, batch: Tensors) -> Tensor:
        """The losses that `loss_weights` names, for whole rows at once."""
        tables = self.tables()
        with torch.autocast("cpu", enabled=self.in_bfloat16):
            hidden = self._temporal(batch, tables)
            logits = F.linear(self._depth(batch, tables, hidden), tables["linears.0.weight"])
        codes_loss = F.cross_entropy(
            logits.flatten(0, 1).float(), batch["codes"].flatten(), ignore_index=NOTHING
        )

        decisions = batch["word"]
        text_ids = torch.where(decisions == 1, NEW_WORD, PAD)
        text_ids = torch.where(decisions == IGNORED, IGNORED, text_ids)
        word_loss = F.cross_entropy(self.dsm.text_linear(hidden).flatten(0, 1), text_ids.flatten())
        return torch.stack([codes_loss, word_loss])

    def _temporal(self, batch: Tensors, tables: Tensors) -> Tensor:
        """Each step sees what it will see in the ring, and nothing of another utterance."""
        config = self.dsm.config
        steps = torch.arange(batch["text"].shape[1])
        rotate = rotary(steps[None], config.head_dim, config.max_period)
        ages = steps[:, None] - steps
        is_same_utterance = batch["utterance"][:, :, None] == batch["utterance"][:, None]
        visible = (ages >= 0) & (ages < config.context) & is_same_utterance

        def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            # On a CPU, this is quicker to train than the fused kernel.
            scores = rotate(q) @ rotate(k).transpose(2, 3) * config.head_dim**-0.5
            return scores.float().masked_fill(~visible[:, None], -torch.inf).softmax(3) @ v

        x = self._embed("text_emb", batch["last_text"], tables)
        for codebook in range(config.n_q):
            x = x + self._embed(f"emb.{codebook}", batch["last_codes"][..., codebook], tables)
        for layer in self.dsm.transformer.layers:
            x = layer(x, attend)
        return self.dsm.out_norm(x)

    def _depth(self, batch: Tensors, tables: Tensors, hidden: Tensor) -> Tensor:
        """Runs every frame's passes at once, given the right codes: [frames, passes, dim]."""
        codes = batch["codes"].flatten(0, 1).clamp(min=0)
        previous = [self._embed("depformer_text_emb", batch["text"].flatten(), tables)]
        for codebook in range(self.dsm.config.n_q - 1):
            table = tables[f"depformer_emb.{codebook}.weight"]
            previous.append(F.embedding(codes[:, codebook], table))

        x = torch.stack(previous, 1) + self.dsm.depformer_in[0](hidden.flatten(0, 1))[:, None]
        for layer in self.dsm.depformer.layers:
            x = layer(x, _short_causal_attention)
        return x

    def _embed(self, name: str, ids: Tensor, tables: Tensors) -> Tensor:
        """Runs one of the `Dsm`'s embeddings on the computed table, in place of its own."""
        embedding = self.dsm.get_submodule(name)
        return functional_call(embedding, {"weight": tables[f"{name}.weight"]}, ids)


def _normal(*shape: int, scale: float) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * scale)


def _spelling(pieces: list[str]) -> Tensor:
    """A matrix with a row for each piece, and a column for each trait that one can have.

    A piece's traits are each phoneme at its place from the front, its last phoneme, and itself.
    """
    columns: dict[tuple[int | str, str], int] = {}
    rows = []
    for piece in pieces:
        traits: list[tuple[int | str, str]] = [*enumerate(piece)]
        traits += [("last", piece[-1]), ("whole", piece)]
        rows.append([columns.setdefault(trait, len(columns)) for trait in traits])

    spelling = torch.zeros(len(rows), len(columns))
    for index, own_columns in enumerate(rows):
        spelling[index, own_columns] = 0.5
    return spelling


def _short_causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """For a handful of positions, compiled sums are quicker than matrix products."""
    length = q.shape[2]
    future = torch.full((length, length), -torch.inf).triu(1)
    scores = (q[:, :, :, None].float() * k[:, :, None]).sum(4) * q.shape[3] ** -0.5
    weights = (scores + future).softmax(3)
    return (weights[..., None] * v[:, :, None]).sum(3)
