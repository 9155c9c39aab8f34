"""Kokoro's voices. Each is a file of float32 values with no header, and voices can be mixed."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tritone import InvalidError
from tritone_backend.bundles.manifest import BundleError
from tritone_backend.families.kokoro.accents import accent_of
from tritone_backend.stages import Arrays

from .files import damaged
from .protocol import MakeTensors, VoiceFile

NAMES = """
    af_heart af_alloy af_aoede af_bella af_jessica af_kore af_nicole af_nova af_river af_sarah
    af_sky am_adam am_echo am_eric am_fenrir am_liam am_michael am_onyx am_puck am_santa
    bf_emma bf_alice bf_isabella bf_lily bm_daniel bm_fable bm_george bm_lewis
    ef_dora em_alex em_santa ff_siwis hf_alpha hf_beta hm_omega hm_psi if_sara im_nicola
    pf_dora pm_alex pm_santa
""".split()
"""The published voices whose languages we can phonemise. Each language's default comes first."""

_ROW_SHAPE = (2, 128)  # a timbre and a prosody
_ROW_BYTES = 1024
_ROWS = (510, 511, 512)  # There is one for each length of passage. Older files have a few more.
_LARGEST_VALUE = 100  # The published voices stay within 2.


def read_styles(path: Path) -> NDArray[np.float32]:
    size = path.stat().st_size
    if size not in [rows * _ROW_BYTES for rows in _ROWS]:
        raise BundleError(
            f"{path} is not a voice for Kokoro: that is a .bin file of "
            f"{_ROWS[0] * _ROW_BYTES:,} bytes, and this has {size:,}"
        )

    styles = np.fromfile(path, "<f4").reshape(-1, *_ROW_SHAPE)
    if not (np.abs(styles) < _LARGEST_VALUE).all():
        raise damaged(path, "its values are not those of a voice")
    return styles


class KokoroVoices:
    """The `VoiceSource` of Kokoro, which has no voices but its presets and users' files."""

    repository = "the folder voices/ of the model"

    def download(self, name: str) -> VoiceFile | None:
        accent_of(name)  # A published voice that is no preset is refused with the reason.
        return None

    def name_of(self, path: Path) -> str:
        try:
            accent_of(path.stem)
        except InvalidError as error:
            raise BundleError(*error.args) from None
        return path.stem

    def read(self, path: Path) -> MakeTensors:
        read_styles(path)
        return lambda _: {"styles": read_styles(path)}

    def mix(self, voices: Sequence[tuple[float, Arrays]]) -> Arrays:
        weighted = [weight * tensors["styles"][: _ROWS[0]] for weight, tensors in voices]
        return {"styles": np.sum(weighted, 0)}
