"""The temporal and depth transformers of Kyutai's Delayed Streams Modeling (DSM)."""

import json
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from .attention import Tensors, causal_mask, rotary, time_steps
from .configs import Shapes
from .depth_cache import DepthCache, DepthPass
from .dsm_config import DsmConfig
from .dsm_layers import BranchedAttention, Conditioner, Layer, RMSNorm, Transformer, regroup
from .harmonic import HarmonicCodec, HarmonicConfig
from .kv_cache import Entries, cache_state, empty_caches, last_real, layer_caches
from .layers import Embedding, Fusible, nest
from .meta import without_weights
from .mimi import MimiDecoder, MimiEncoder
from .mimi_config import MimiConfig
from .sampling import MIN_TEMPERATURE, frame_outputs, sample
from .vits import VitsCodec, VitsConfig

VOICE_POSITIONS = 5 * 125  # This holds five speakers. The unused ones are still attended to.
_SPEAKERS = "speaker_wavs"  # the conditioner that reads them
_NEW_WORD = 0  # the text id with which the model asks for the next word


def network(stage: str, config: dict[str, Any], shapes: Shapes) -> nn.Module:
    """Kyutai's models have the Mimi codec, and the built-in voice has one of its own."""
    if stage in ("temporal", "depth"):
        return Dsm(DsmConfig.parse(config))
    if "mimi" not in config:
        if config["tts_config"]["codec"]["type"] == "vits":
            return VitsCodec(VitsConfig.parse(config, shapes))
        return HarmonicCodec(HarmonicConfig.parse(config))

    mimi = MimiConfig.parse(config["mimi"])
    if stage == "encoder":
        return MimiEncoder(mimi)
    return MimiDecoder(mimi, config.get("codebooks"))


class Dsm(nn.Module):
    """Both transformers. Temporal's KV cache is a ring, so a text can be of any length."""

    def __init__(self, config: DsmConfig) -> None:
        super().__init__()
        self.config = config
        self.open_ended = ("last_text", "last_codes") if config.prefill_chunk else ()
        self.sample = sample  # As an attribute it can be compiled, or replaced to check its draws.
        self._add_temporal(config)
        self._add_depth(config)

    def _add_temporal(self, config: DsmConfig) -> None:
        dim = config.dim
        self.text_emb = Embedding(config.text_card + 1, dim, demux=True)
        self.emb = nn.ModuleList(Embedding(config.card + 1, dim) for _ in range(config.n_q))

        conditioners = nn.ModuleDict()
        for name, conditioner in config.conditioners.items():
            conditioners[name] = Conditioner(conditioner, dim)
        self.condition_provider = nest(conditioners, "conditioners")

        feedforward = int(config.hidden_scale * dim)
        layers = [
            Layer(dim, config.num_heads, feedforward, cross_attention=config.cross_attention)
            for _ in range(config.num_layers)
        ]
        self.transformer = Transformer(layers)
        self.out_norm = RMSNorm(dim)
        self.text_linear = nn.Linear(dim, config.text_card_out or config.text_card, bias=False)

    def _add_depth(self, config: DsmConfig) -> None:
        dim = config.depformer_dim
        rank = config.depformer_low_rank_embeddings
        sets = max(config.depformer_weights_per_step_schedule) + 1

        inputs = [nn.Linear(config.dim, dim, bias=False) for _ in range(sets)]
        self.depformer_in = nn.ModuleList(inputs)
        self.depformer_text_emb = Embedding(config.text_card + 1, dim, low_rank=rank, demux=True)
        tables = [Embedding(config.card + 1, dim, low_rank=rank) for _ in range(config.dep_q - 1)]
        self.depformer_emb: Any = nn.ModuleList(tables)

        layers = [
            Layer(dim, config.depformer_num_heads, config.depformer_dim_feedforward, sets=sets)
            for _ in range(config.depformer_num_layers)
        ]
        self.depformer = Transformer(layers)
        heads = [nn.Linear(dim, config.card, bias=False) for _ in range(config.dep_q)]
        self.linears: Any = nn.ModuleList(heads)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """The model in a checkpoint's folder, in float32."""
        config = json.loads((folder / "config.json").read_bytes())
        with without_weights():
            model = cls(DsmConfig.parse(config))
        model.load_state_dict(load_file(folder / config["moshi_name"]), assign=True)
        return model.float().eval()

    def prefill(self, inputs: Tensors) -> Tensors:
        """Makes each layer's keys and values for the voices.

        It takes `speaker_wavs` [B, 625, 512], and `speaker_mask` [B, 625] for the positions in use.
        """
        speakers = self._conditioner(_SPEAKERS)
        dtype = speakers.learnt_padding.dtype
        is_used = inputs["speaker_mask"].unsqueeze(-1) > 0
        projected = speakers.output_proj(inputs["speaker_wavs"].to(dtype))
        voice = torch.where(is_used, projected, speakers.learnt_padding)

        fuser = self.config.fuser
        if fuser.cross_attention_pos_emb:
            sinusoids = _sinusoids(VOICE_POSITIONS, self.config.dim, voice.device)
            voice = voice + fuser.cross_attention_pos_emb_scale * sinusoids

        state = {}
        for index, layer in enumerate(self.transformer.layers):
            keys, values = layer.cross_attention.keys_and_values(voice.to(dtype))
            state[f"voice_key{index}"] = keys
            state[f"voice_value{index}"] = values
        return state

    def temporal(self, inputs: Tensors) -> Tensors:
        """Reads each branch's last text id and audio frame, and decides whether a word starts.

        With `count`, the ids have an axis of steps, of which that many are real, and the decision
        is for the last of those. A call of several steps must not reach the end of the ring.
        """
        config = self.config
        position = inputs["position"]
        count = inputs.get("count")
        if count is None:
            steps = torch.arange(1, device=position.device)
            positions = position
        else:
            steps = time_steps(inputs["last_text"])
            positions = position + steps

        x = self.embed(inputs["last_text"], inputs["last_codes"], inputs.get("conditions"))
        rotate = rotary(positions, config.head_dim, config.max_period)
        mask = causal_mask(positions, config.context, x.dtype)
        entries = Entries(position % config.context, steps)
        caches = layer_caches(inputs, config.num_layers, entries, mask, rotate)

        for index, layer in enumerate(self.transformer.layers):
            voice = None
            if config.cross_attention:
                voice = (inputs[f"voice_key{index}"], inputs[f"voice_value{index}"])
            attend = BranchedAttention(caches[index], config.num_heads, config.branches)
            x = layer(x, attend, voice=voice)

        if count is not None:
            branches = regroup(x, config.branches).unbind(1)
            x = torch.cat([last_real(branch, steps, count) for branch in branches], 1)

        hidden = self.out_norm(x)  # [B, branches, dim]
        decision = self._decide_word(hidden, inputs)
        return {
            "position": position + (1 if count is None else count),
            **cache_state(caches),
            "hidden": hidden.float(),
            **decision,
        }

    def embed(self, text: Tensor, codes: Tensor, conditions: Tensor | None) -> Tensor:
        """Sums the inputs to [B, branches * steps, dim], with each branch's steps together."""
        config = self.config
        x = self.text_emb(text)
        for table, codebook in zip(self.emb, codes.split(config.branches, dim=-1), strict=True):
            x = x + table(codebook)

        if x.ndim == 4:  # [B, steps, branches, dim]
            x = x.transpose(1, 2).flatten(1).unflatten(1, (-1, config.dim))

        if conditions is not None:
            for index, name in enumerate(config.fuser.sum):
                conditioner = self._conditioner(name)
                choice = conditioner.embed(conditions[:, index : index + 1])
                x = x + conditioner.output_proj(choice)
        return x

    def _decide_word(self, hidden: Tensor, inputs: Tensors) -> Tensors:
        """`text_choices` [B, 2] holds the word machine's output if it pads and if it takes a word.

        The one that is chosen comes back as `text`, so that depth can follow with no round trip.
        """
        logits = self.text_linear(hidden[:, 0]).float()
        temperature = inputs["text_temperature"].clamp(min=MIN_TEMPERATURE)
        top_k = self.config.lm_gen_config.top_k_text
        drawn = self.sample(logits, temperature, top_k, inputs["text_uniform"])

        word = (drawn == _NEW_WORD).long()
        text = inputs["text_choices"].gather(1, word)
        return {"word": word, "text": text, "logits": logits}

    def depth(self, inputs: Tensors) -> Tensors:
        """Makes one frame's `codes` [B, Q], with a pass for each column of `uniform`."""
        config = self.config
        hidden = inputs["hidden"].to(self.linears[0].weight.dtype)
        uniform = inputs["uniform"].split(1, dim=1)
        schedule = config.depformer_weights_per_step_schedule[: len(uniform)]
        projected = [self.depformer_in[index](hidden) for index in range(max(schedule) + 1)]
        temperature = inputs["temperature"].clamp(min=MIN_TEMPERATURE)
        top_k = config.lm_gen_config.top_k
        caches = [DepthCache() for _ in self.depformer.layers]

        codes: list[Tensor] = []
        logits = []
        for codebook, weight_set in enumerate(schedule):
            if codebook == 0:
                previous = self.depformer_text_emb(inputs["text"])
            else:
                previous = self.depformer_emb[codebook - 1].of_sampled(codes[-1])
            x = projected[weight_set] + previous

            current = DepthPass(codebook, codebook + 1, len(schedule), x)
            for layer, cache in zip(self.depformer.layers, caches, strict=True):
                heads = config.depformer_num_heads
                attend = BranchedAttention(cache.at(current), heads, config.branches)
                x = layer(x, attend, weight_set)

            scores = self.linears[codebook](x).float()  # [B, branches, card]
            if config.branches == 2:
                guided, free = scores.split(1, dim=1)
                scores = free + inputs["guidance"].unsqueeze(2) * (guided - free)
            logits.append(scores)
            codes.append(self.sample(scores.squeeze(1), temperature, top_k, uniform[codebook]))
        return frame_outputs(codes, logits)

    def first_codebook(self, inputs: Tensors) -> Tensors:
        """`depth` with one pass, for the steps on which the other codebooks are still delayed."""
        return self.depth(inputs)

    def _conditioner(self, name: str) -> Conditioner:
        return self.condition_provider["conditioners"][name]

    def fusible(self) -> Fusible:
        functions: Fusible = [(self, "embed"), (self, "sample")]
        for layer in [*self.transformer.layers, *self.depformer.layers]:
            functions.append((layer, "block"))
        return functions

    def state(self, rows: int) -> Tensors:
        config = self.config
        heads = config.num_heads * config.branches
        state = empty_caches(rows, config.num_layers, heads, config.context, config.head_dim)

        if config.cross_attention:
            voice_shape = (rows, heads, VOICE_POSITIONS, config.head_dim)
            for index in range(config.num_layers):
                state[f"voice_key{index}"] = torch.zeros(voice_shape)
                state[f"voice_value{index}"] = torch.zeros(voice_shape)
        return state

    def example(self, method: str, rows: int) -> Tensors:
        config = self.config
        if method == "prefill":
            width = config.conditioners[_SPEAKERS].dim
            return {
                "speaker_wavs": torch.ones(rows, VOICE_POSITIONS, width),
                "speaker_mask": torch.ones(rows, VOICE_POSITIONS, dtype=torch.int64),
            }
        if method == "temporal":
            return self._temporal_example(rows)
        if method == "first_codebook":
            return self._depth_example(rows, passes=1)
        return self._depth_example(rows, passes=config.codebooks or config.dep_q)

    def _temporal_example(self, rows: int) -> Tensors:
        config = self.config
        leading = (rows, 3) if config.prefill_chunk else (rows,)
        inputs = {
            "last_text": torch.ones(*leading, config.branches, dtype=torch.int64),
            "last_codes": torch.ones(*leading, config.n_q * config.branches, dtype=torch.int64),
            "text_choices": torch.ones(rows, 2, dtype=torch.int64),
            "text_temperature": torch.ones(rows, 1),
            "text_uniform": torch.ones(rows, 1),
        }
        if config.fuser.sum:
            inputs["conditions"] = torch.ones(rows, len(config.fuser.sum), dtype=torch.int64)
        if config.prefill_chunk:
            inputs["count"] = torch.ones(rows, 1, dtype=torch.int64)
        return inputs

    def _depth_example(self, rows: int, passes: int) -> Tensors:
        inputs = {
            "hidden": torch.ones(rows, self.config.branches, self.config.dim),
            "text": torch.ones(rows, 1, dtype=torch.int64),
            "temperature": torch.ones(rows, 1),
            "uniform": torch.ones(rows, passes),
        }
        if self.config.branches == 2:
            inputs["guidance"] = torch.ones(rows, 1)
        return inputs


def _sinusoids(length: int, dim: int, device: torch.device) -> Tensor:
    """The original transformer's position encoding [length, dim], with the cosines first."""
    half = dim // 2
    positions = torch.arange(length, device=device)
    channels = torch.arange(half, device=device)
    phase = positions[:, None] / 10_000 ** (channels / (half - 1))
    return torch.cat([phase.cos(), phase.sin()], 1)
