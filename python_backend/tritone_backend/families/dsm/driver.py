"""Turns DSM generations into batches for the stages."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from tritone import InvalidError
from tritone_backend.families.feed import Prefix, forgotten_rows, row_inputs
from tritone_backend.options import Options
from tritone_backend.stages import Arrays, Call

from .builtin import BuiltinGeneration
from .family import DsmFamily
from .generation import FRAME, DsmGeneration, DsmModel
from .timeline import Timeline, step_inputs
from .tokenizer import WordTokenizer


class DsmDriver:
    """The driver of a DSM model whose one voice is in its weights. Kyutai's driver extends it."""

    replacements: ClassVar[dict[str, str]] = {}
    """The characters that the model was not trained on, and what it reads in their place."""

    def __init__(self, family: DsmFamily) -> None:
        bundle = family.bundle
        self.language = family.only_language
        self.config = family.config
        self.model = DsmModel(
            config=self.config,
            frame_s=bundle.frame_s,
            tokenizer=WordTokenizer(bundle.folder, self.config, self.replacements),
            has_first_codebook_graph="first" in bundle.stages["depth"],
            cached_prefixes=set(),
        )
        self._timeline_without_clip = Timeline(self.config, bundle.frame_s)
        self._opening_decisions: dict[Prefix, bool] = {}  # at most one for each token
        self._max_text_temperature = np.float32(self.config.text_temperature)

    def check(self, options: Options) -> None:
        options.refuse("instruction", "whole_text")
        if options.second_voice is not None:
            self._check_second_voice()
        if options.guidance is not None:
            self._check_guidance(options.guidance)

    def begin(
        self, options: Options, random: np.random.Generator, before: Any = None
    ) -> DsmGeneration:
        temperature = self._temperature(options)
        timeline = self._timeline_without_clip
        return BuiltinGeneration(self.model, timeline, random, temperature, self._opening_decisions)

    def inputs(self, call: Call, generations: Sequence[Any], slots: list[int]) -> Arrays:
        feeds = [generation.feed for generation in generations]
        if call.is_prompt:
            chunks = [each.feed.send(each.max_prefill_steps()) for each in generations]
        else:
            chunks = [feed.send(1) for feed in feeds]

        uniform = np.array([generation.uniform for generation in generations])
        temperatures = [generation.temperature for generation in generations]
        temperature = np.array(temperatures, np.float32)[:, None]

        arrays = row_inputs(feeds, chunks, slots)
        arrays.update(step_inputs(self.config, chunks))
        # The graph gets both outcomes of the word decision and picks one, so a step is one call.
        choices = [generation.machine.outputs() for generation in generations]
        arrays["text_choices"] = np.array(choices)
        arrays["text_temperature"] = np.minimum(temperature, self._max_text_temperature)
        arrays["text_uniform"] = uniform[:, :1]

        if call.stage == "frame":
            arrays["temperature"] = temperature
            arrays["uniform"] = uniform[:, 1:] if call == FRAME else uniform[:, 1:2]
        return arrays

    def advance(self, generations: Sequence[DsmGeneration], outputs: Arrays) -> None:
        rows = zip(
            generations,
            forgotten_rows(outputs, len(generations)),
            outputs["word"][:, 0].tolist(),
            outputs.get("codes", [None] * len(generations)),
            strict=True,
        )
        for generation, forgotten, wants_word, codes in rows:
            made_step = generation.feed.acknowledge(forgotten)
            if made_step:
                generation.advance(bool(wants_word), codes)

    def _check_second_voice(self) -> None:
        raise InvalidError("this model has one speaker at a time, so it takes no second_voice")

    def _check_guidance(self, guidance: float) -> None:
        raise InvalidError("this model takes no guidance")

    def _temperature(self, options: Options) -> float:
        if options.temperature is None:
            return self.config.temperature
        return options.temperature
