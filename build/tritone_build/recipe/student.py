"""The built-in voice while it is trained."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from tritone_build.networks.attention import Tensors, rotary
from tritone_build.networks.dsm import Dsm
from tritone_build.networks.dsm_config import DsmConfig

from .examples import IGNORED, LABELLED, PHONEMES

_COMPONENTS = 16  # The teacher's means span about this many dimensions.
_FEATURES = 64
_LABELS = len(LABELLED)
_NEW_WORD = 0  # the text id with which the model takes a word
_PAD = 3  # the one with which it does not


class _DepthRun(NamedTuple):
    """The depth transformer's work on some frames, under teacher forcing."""

    outputs: Tensor  # [frames, passes, dim]
    codes: Tensor  # [frames, Q], the right answers


class Student(nn.Module):
    """A `Dsm` whose big tables are computed from few parameters, so that it learns quickly."""

    def __init__(self, config: DsmConfig, means: Tensor, pieces: list[str]) -> None:
        """`means` are the codebook's, and `pieces` the tokenizer's."""
        super().__init__()
        self.dsm = Dsm(config)
        for name, parameter in self.dsm.named_parameters():
            if name.endswith(("out_proj.weight", "linear_out.weight")):
                parameter.data.mul_(0.5)

        self._add_sound_parameters(config, means)
        self._add_label_parameters(config)
        self._add_text_parameters(config, pieces)

    def _add_sound_parameters(self, config: DsmConfig, means: Tensor) -> None:
        """A code's features start from its sound, and are shared by all codebooks."""
        axes, strengths, _ = torch.linalg.svd(means - means.mean(0), full_matrices=False)
        sound = axes[:, :_COMPONENTS] * strengths[:_COMPONENTS].sqrt()
        # This adds the other features as columns, and a last row for the id that starts a stream.
        features = F.pad(sound / sound.std(), (0, _FEATURES - _COMPONENTS, 0, 1))
        self.features = nn.Parameter(features + 0.1 * torch.randn_like(features))

        latents = config.n_q - _LABELS
        depth_dim = config.depformer_dim
        to_temporal = torch.randn(latents, _FEATURES, config.dim)
        self.to_temporal = nn.Parameter(to_temporal / (_COMPONENTS * latents) ** 0.5)
        self.to_depth = nn.Parameter(torch.randn(_FEATURES, depth_dim) / (2 * _COMPONENTS) ** 0.5)
        self.to_head = _normal(_FEATURES, depth_dim, scale=0.01)
        self.own_head = nn.Parameter(torch.zeros(config.card, depth_dim))
        self.passes = _normal(config.n_q - 1, depth_dim, scale=0.5)  # tell depth where it is

    def _add_label_parameters(self, config: DsmConfig) -> None:
        """A label's features start from its phoneme's, which the blank after it shares."""
        self.phonemes = _normal(PHONEMES, _FEATURES, scale=0.7)
        self.own_label = _normal(config.card + 1, _FEATURES, scale=0.7)
        self.label_to_temporal = _normal(_LABELS, _FEATURES, config.dim, scale=0.06)
        self.label_to_depth = _normal(_FEATURES, config.depformer_dim, scale=0.1)
        self.label_head = nn.Parameter(torch.zeros(config.card, config.depformer_dim))

    def _add_text_parameters(self, config: DsmConfig, pieces: list[str]) -> None:
        """A token's vector is a sum over how it is spelled."""
        self.spelling = _spelling([*pieces, "<start>"])
        self.letters = _normal(self.spelling.shape[1], config.dim, scale=0.7)
        self.text_to_depth = _normal(config.dim, config.depformer_dim, scale=0.01)

    def tables(self) -> Tensors:
        """The plain tables of Kyutai's format, which stand in for the `Dsm`'s own."""
        text = self.spelling @ self.letters
        labels = self.own_label + self.phonemes[torch.arange(len(self.own_label)) % PHONEMES]
        temporal_tables = [*(labels @ self.label_to_temporal), *(self.features @ self.to_temporal)]
        label_table = labels @ self.label_to_depth
        sound_table = self.features @ self.to_depth
        sound_head = self.features[:-1] @ self.to_head + 0.3 * self.own_head

        tables = {"text_emb.weight": text, "depformer_text_emb.weight": text @ self.text_to_depth}
        for codebook, table in enumerate(temporal_tables):
            tables[f"emb.{codebook}.weight"] = table
        for codebook, offset in enumerate(self.passes):
            table = label_table if codebook < _LABELS else sound_table
            tables[f"depformer_emb.{codebook}.weight"] = table + offset
        for codebook in range(self.dsm.config.n_q):
            head = self.label_head if codebook < _LABELS else sound_head
            tables[f"linears.{codebook}.weight"] = head
        return tables

    def forward(self, batch: Tensors) -> Tensor:
        """The losses on sound, on word decisions and on labels, for whole rows at once."""
        tables = self.tables()
        hidden = self._temporal(batch, tables)

        decisions = batch["word"]
        text_ids = torch.where(decisions == 1, _NEW_WORD, _PAD)
        text_ids = torch.where(decisions == IGNORED, IGNORED, text_ids)
        word_loss = F.cross_entropy(self.dsm.text_linear(hidden).flatten(0, 1), text_ids.flatten())

        # Labels are the harder part and the cheaper, so only even frames go on to their sound.
        has_codes = batch["codes"][..., 0] >= 0
        is_even = torch.arange(hidden.shape[1]) % 2 == 0
        whole = self._depth(batch, tables, hidden, has_codes & is_even, self.dsm.config.n_q)
        brief = self._depth(batch, tables, hidden, has_codes & ~is_even, _LABELS)

        labels = slice(0, _LABELS)
        label_loss = (_depth_loss(whole, labels, tables) + _depth_loss(brief, labels, tables)) / 2
        sound_loss = _depth_loss(whole, slice(_LABELS, None), tables)
        return torch.stack([sound_loss, word_loss, label_loss])

    def _temporal(self, batch: Tensors, tables: Tensors) -> Tensor:
        """Each step sees what it will see in the ring, and nothing of another utterance."""
        config = self.dsm.config
        steps = torch.arange(batch["text"].shape[1])
        rotate = rotary(steps[None], config.head_dim, config.max_period)
        ages = steps[:, None] - steps
        is_same_utterance = batch["utterance"][:, :, None] == batch["utterance"][:, None]
        visible = (ages >= 0) & (ages < config.context) & is_same_utterance

        def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            return F.scaled_dot_product_attention(rotate(q), rotate(k), v, visible[:, None])

        x = self._embed("text_emb", batch["last_text"], tables)
        for codebook in range(config.n_q):
            x = x + self._embed(f"emb.{codebook}", batch["last_codes"][..., codebook], tables)
        for layer in self.dsm.transformer.layers:
            x = layer(x, attend)
        return self.dsm.out_norm(x)

    def _depth(
        self, batch: Tensors, tables: Tensors, hidden: Tensor, chosen: Tensor, passes: int
    ) -> _DepthRun:
        """Runs the first `passes` at once, on the frames for which `chosen` [B, T] is true."""
        codes = batch["codes"][chosen]
        previous = [self._embed("depformer_text_emb", batch["text"][chosen], tables)]
        for codebook in range(passes - 1):
            table = tables[f"depformer_emb.{codebook}.weight"]
            previous.append(F.embedding(codes[:, codebook], table))

        x = torch.stack(previous, 1) + self.dsm.depformer_in[0](hidden[chosen])[:, None]
        for layer in self.dsm.depformer.layers:
            x = layer(x, _short_causal_attention)
        return _DepthRun(x, codes)

    def _embed(self, name: str, ids: Tensor, tables: Tensors) -> Tensor:
        """Runs one of the `Dsm`'s embeddings on the computed table, in place of its own."""
        embedding = self.dsm.get_submodule(name)
        return functional_call(embedding, {"weight": tables[f"{name}.weight"]}, ids)


def _normal(*shape: int, scale: float) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * scale)


def _spelling(pieces: list[str]) -> Tensor:
    """A sparse matrix with a row for each piece, and a column for each trait that one can have.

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
    return spelling.to_sparse()


def _depth_loss(run: _DepthRun, passes: slice, tables: Tensors) -> Tensor:
    """The passes must be all labels or all sound, as those of one kind share their head."""
    logits = F.linear(run.outputs[:, passes], tables[f"linears.{passes.start}.weight"])
    return F.cross_entropy(logits.flatten(0, 1), run.codes[:, passes].flatten())


def _short_causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """For a handful of positions, this is quicker than the fused kernel."""
    length = q.shape[2]
    future = torch.full((length, length), -torch.inf).triu(1)
    scores = q @ k.transpose(2, 3) * q.shape[3] ** -0.5
    return (scores + future).softmax(3) @ v
