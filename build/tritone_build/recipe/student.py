"""The built-in voice in training: a `Dsm` whose big tables are computed from few parameters."""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from tritone_build.networks.attention import rotary
from tritone_build.networks.dsm import Dsm, DsmConfig

from .examples import IGNORED, LABELLED

PHONEMES = 256  # a label is one of the teacher's ids, or this much more for the blank after it
_COMPONENTS, _FEATURES = 16, 64  # the teacher's means span about 16 dimensions


class Student(nn.Module):
    def __init__(self, config: DsmConfig, means: Tensor, pieces: list[str]) -> None:
        super().__init__()
        c, self.dsm = config, Dsm(config)
        latents = c.n_q - len(LABELLED)
        for name, parameter in self.dsm.named_parameters():
            if name.endswith(("out_proj.weight", "linear_out.weight")):
                parameter.data.mul_(0.5)

        # A code starts from its sound, shared by all codebooks. The last row is the start id.
        axes, strength, _ = torch.linalg.svd(means - means.mean(0), full_matrices=False)
        sound = axes[:, :_COMPONENTS] * strength[:_COMPONENTS].sqrt()
        features = F.pad(sound / sound.std(), (0, _FEATURES - _COMPONENTS, 0, 1))
        self.features = nn.Parameter(features + 0.1 * torch.randn_like(features))
        self.to_temporal = nn.Parameter(
            torch.randn(latents, _FEATURES, c.dim) / (_COMPONENTS * latents) ** 0.5
        )
        self.to_depth = nn.Parameter(
            torch.randn(_FEATURES, c.depformer_dim) / (2 * _COMPONENTS) ** 0.5
        )
        self.to_head = nn.Parameter(torch.randn(_FEATURES, c.depformer_dim) * 0.01)
        self.own_head = nn.Parameter(torch.zeros(c.card, c.depformer_dim))
        self.passes = nn.Parameter(torch.randn(c.n_q - 1, c.depformer_dim) * 0.5)

        # A label starts from its phoneme, which it shares with the blank after it.
        self.phonemes = nn.Parameter(torch.randn(PHONEMES, _FEATURES) * 0.7)
        self.own_label = nn.Parameter(torch.randn(c.card + 1, _FEATURES) * 0.7)
        self.label_to_temporal = nn.Parameter(torch.randn(len(LABELLED), _FEATURES, c.dim) * 0.06)
        self.label_to_depth = nn.Parameter(torch.randn(_FEATURES, c.depformer_dim) * 0.1)
        self.label_head = nn.Parameter(torch.zeros(c.card, c.depformer_dim))

        # A text token starts from its phonemes, counted from its front, and its last one.
        slots: dict[tuple[int, str], int] = {}
        spelled = [
            [
                slots.setdefault(key, len(slots))
                for key in (*enumerate(piece), (-1, piece[-1]), (-2, piece))
            ]
            for piece in (*pieces, "<start>")
        ]
        spelling = torch.zeros(len(spelled), len(slots))
        for row, columns in zip(spelling, spelled, strict=True):
            row[columns] = 0.5
        self.spelling = spelling.to_sparse()
        self.letters = nn.Parameter(torch.randn(len(slots), c.dim) * 0.7)
        self.text_to_depth = nn.Parameter(torch.randn(c.dim, c.depformer_dim) * 0.01)

    def tables(self) -> dict[str, Tensor]:
        """The plain tables of Kyutai's format, which stand in for the `Dsm`'s own."""
        text = self.spelling @ self.letters
        labels = self.own_label + self.phonemes[torch.arange(len(self.own_label)) % PHONEMES]
        counts = len(LABELLED), len(self.to_temporal)
        temporal = [*(labels @ self.label_to_temporal), *(self.features @ self.to_temporal)]
        depth = [labels @ self.label_to_depth] * counts[0] + [
            self.features @ self.to_depth
        ] * counts[1]
        heads = [self.label_head] * counts[0] + [
            self.features[:-1] @ self.to_head + 0.3 * self.own_head
        ] * counts[1]
        return {
            "text_emb.weight": text,
            "depformer_text_emb.weight": text @ self.text_to_depth,
            **{f"emb.{k}.weight": table for k, table in enumerate(temporal)},
            **{
                f"depformer_emb.{k}.weight": depth[k] + offset
                for k, offset in enumerate(self.passes)
            },
            **{f"linears.{k}.weight": head for k, head in enumerate(heads)},
        }

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        """The losses on sound, word decisions and labels, for whole rows at once."""
        dsm, c, tables = self.dsm, self.dsm.config, self.tables()

        def embed(name: str, ids: Tensor) -> Tensor:
            return functional_call(
                dsm.get_submodule(name), {"weight": tables[f"{name}.weight"]}, ids
            )

        steps, utterance = torch.arange(batch["text"].shape[1]), batch["utterance"]
        rotate = rotary(steps[None], c.dim // c.num_heads, c.max_period)
        age = steps[:, None] - steps
        visible = ((age >= 0) & (age < c.context) & (utterance[:, :, None] == utterance[:, None]))[
            :, None
        ]
        x = embed("text_emb", batch["last_text"])
        for k in range(c.n_q):
            x = x + embed(f"emb.{k}", batch["last_codes"][..., k])
        for layer in dsm.transformer.layers:
            x = layer(
                x, lambda q, k, v: F.scaled_dot_product_attention(rotate(q), rotate(k), v, visible)
            )
        hidden = dsm.out_norm(x)
        text_ids = torch.where(
            batch["word"] == IGNORED, IGNORED, 3 - 3 * batch["word"]
        )  # word 0, pad 3
        word_loss = F.cross_entropy(dsm.text_linear(hidden).flatten(0, 1), text_ids.flatten())

        def depth(chosen: Tensor, passes: int) -> tuple[Tensor, Tensor]:
            codes = batch["codes"][chosen]
            last = [embed("depformer_text_emb", batch["text"][chosen])]
            last += [
                F.embedding(codes[:, k], tables[f"depformer_emb.{k}.weight"])
                for k in range(passes - 1)
            ]
            x = torch.stack(last, 1) + dsm.depformer_in[0](hidden[chosen])[:, None]
            for layer in dsm.depformer.layers:
                x = layer(x, _short_causal_attention)
            return x, codes

        def loss(x: Tensor, codes: Tensor, passes: slice) -> Tensor:
            logits = F.linear(x[:, passes], tables[f"linears.{passes.start}.weight"])
            return F.cross_entropy(logits.flatten(0, 1), codes[:, passes].flatten())

        # Labels are the harder part and the cheaper, so only every other frame goes on to its sound.
        labels, sounding = slice(0, len(LABELLED)), batch["codes"][..., 0] >= 0
        whole, brief = (
            depth(sounding & (steps % 2 == 0), c.n_q),
            depth(sounding & (steps % 2 == 1), labels.stop),
        )
        label_loss = (loss(*whole, labels) + loss(*brief, labels)) / 2
        return torch.stack([loss(*whole, slice(labels.stop, None)), word_loss, label_loss])


def _short_causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """For a handful of positions, this is quicker than the fused kernel."""
    future = torch.full((q.shape[2],) * 2, -torch.inf).triu(1)
    return (q @ k.transpose(2, 3) * q.shape[3] ** -0.5 + future).softmax(3) @ v
