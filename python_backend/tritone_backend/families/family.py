"""The base class of a family, which lists everything that a new kind of model can define."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from tritone import InvalidError
from tritone_backend.bundles.manifest import STAGES, Bundle, BundleError
from tritone_backend.options import Options
from tritone_backend.stages import Arrays, Int8Plan, prefill_chunk
from tritone_backend.text.languages import NAMES
from tritone_backend.voices.blends import Share
from tritone_backend.voices.catalog import Voices
from tritone_backend.voices.starts import StartState

from .protocols import Driver


class Family(ABC):
    """A kind of model, as the server sees it. An instance describes one bundle of that kind.

    Only `driver` has no default. Every stage's process imports the module that defines a family,
    so that module imports its driver and its cloning inside the methods that need them.
    """

    stages: ClassVar[tuple[str, ...]] = STAGES
    """The stages that it speaks with. If its temporal stage makes whole frames, it has no depth."""

    has_fixed_voice: ClassVar[bool] = False
    """Whether its one voice is in its weights, so that a bundle can be given no other."""

    needs_prefill: ClassVar[tuple[str, ...]] = ()
    """The stages for which `start_state` can include prefill calls."""

    int8_plans: ClassVar[Mapping[str, Int8Plan]] = {}
    """How each stage is quantised on a CPU. A stage that is not named stays in float32."""

    own_speeds: ClassVar[tuple[float, float]] = (1, 1)
    """The slowest and fastest speech that the model makes itself. The engine stretches the rest."""

    clones_with_transcript: ClassVar[bool] = False
    """Whether `clone` has a use for the words that are spoken in the clip."""

    why_no_cloning: ClassVar[str] = "it has no encoder"
    """What follows "this model cannot clone a voice: " where `can_clone` is false."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle

    @abstractmethod
    def driver(self, voices: Voices) -> Driver:
        """Loads the object that feeds the model. Each engine has one."""

    @property
    def languages(self) -> tuple[str, ...]:
        """The codes of the languages that the model speaks. It is empty if they are not known."""
        return ()

    @property
    def only_language(self) -> str | None:
        """The model's language, if it speaks just one."""
        if len(self.languages) == 1:
            return self.languages[0]
        return None

    def check_language(self, code: str | None) -> None:
        """Raises InvalidError if the model is known not to speak this language."""
        if code and self.languages and code not in self.languages:
            known = ", ".join(sorted(NAMES.get(each, each) for each in self.languages))
            raise InvalidError(f"this model does not speak {NAMES[code]}: it has auto, {known}")

    def blend(self, voice: str) -> list[Share]:
        """The voices that a caller's name stands for. It may raise InvalidError."""
        return [Share(voice, 1)]

    def voice_language(self, voice: str) -> str | None:
        """The language of a voice, if each of the model's voices speaks just one."""
        return None

    def settle(self, options: Options) -> Options:
        """Makes options that are each valid agree with each other, or raises InvalidError."""
        return options

    @property
    def prefill_chunk(self) -> int:
        """The most positions that one call of the temporal stage reads.

        A GPU is prepared for the default, which follows `prefill_chunk` in the bundle's config.
        So a family may choose fewer positions here, but not more.
        """
        return prefill_chunk(self.bundle)

    def start_state(self, stage: str, voices: Voices, keys: Sequence[int]) -> StartState:
        """What a row of this stage starts from. The default is zeros.

        `keys` are a generation's `voices`. The stage keeps the result for later generations.
        """
        return StartState()

    @property
    def can_clone(self) -> bool:
        return "encoder" in self.bundle.stages

    def clone(self, samples: NDArray[np.float32], transcript: str | None) -> Arrays:
        """The tensors of a voice's file, from a mono clip at the bundle's sample rate.

        It is called only where `can_clone` is true.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define how it clones")

    def require_stages(self, names: Sequence[str]) -> None:
        """Raises BundleError if the bundle lacks one of these stages."""
        for name in names:
            if name not in self.bundle.stages:
                raise BundleError(
                    f"{self.bundle.folder} has no {name} stage, which a model of the family "
                    f"{self.bundle.family!r} needs: build the bundle again. If the family is "
                    f"meant to have none, leave it out of {type(self).__name__}.stages"
                )
