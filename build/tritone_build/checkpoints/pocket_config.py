"""Checks a YAML config of Pocket TTS, and takes from it what a bundle keeps."""

import re
from pathlib import Path
from typing import Any

from tritone_backend.bundles.manifest import BundleError
from tritone_backend.families.pocket.config import CONTEXT
from tritone_backend.text.languages import NAMES
from tritone_build.networks.pocket_config import PocketConfig

from .protocol import Config

# The settings for preparing text and ending speech, each with the package's default.
_SPEECH_DEFAULTS = {
    "remove_semicolons": False,
    "append_terminal_punctuation": True,
    "capitalize_first_letter": True,
    "replace_characters": {},
    "model_recommended_frames_after_eos": None,
    "default_temperature": 0.3,
    "default_eos_threshold": -4.0,
}

# The settings for which we implement one value. Other wrong sizes show as tensors that do not fit.
_IMPLEMENTED = {
    "pad_with_spaces_for_short_inputs": False,
    "flow_lm.insert_bos_before_voice": True,
    "flow_lm.flow.type": "lsd",
    "flow_lm.z_dim": None,
    "flow_lm.transformer.num_kv_heads": None,
    "flow_lm.transformer.attn_dim": None,
    "mimi.sample_rate": 24_000,
    "mimi.frame_rate": 12.5,
    "mimi.decoder_seanet": None,
    "mimi.decoder_transformer": None,
    "mimi.seanet.n_residual_layers": 1,
    "mimi.seanet.pad_mode": "constant",
}

_MIMI_KEYS = ("sample_rate", "frame_rate", "seanet", "transformer", "quantizer")


def checked_config(config: Any, source: Path | str) -> Config:
    """The settings that shape the networks and the text, without the paths.

    `source` is the config's file, or the name of a published model.
    """
    try:
        _refuse_unimplemented(config, source)
        kept = _network_settings(config)
        for key, default in _SPEECH_DEFAULTS.items():
            kept[key] = config.get(key, default)

        # Each of these raises if the settings that it takes are not usable.
        PocketConfig.parse(kept)
        str.maketrans(kept["replace_characters"])
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise BundleError(
            f"{source} is not a config of Pocket TTS: {type(error).__name__} {error}"
        ) from error

    kept["language"] = _language(config, source)
    return kept


def _refuse_unimplemented(config: Config, source: Path | str) -> None:
    for path, implemented in _IMPLEMENTED.items():
        *parents, key = path.split(".")
        section = config
        for parent in parents:
            section = section[parent]

        value = section.get(key, implemented)
        if value != implemented:
            raise BundleError(
                f"{source} has {path} = {value!r}; only {implemented!r} is implemented"
            )


def _network_settings(config: Config) -> Config:
    flow_lm = config["flow_lm"]
    lookup_table = flow_lm["lookup_table"]
    return {
        "family": "pocket",
        "context": CONTEXT,
        "flow_lm": {
            "flow": flow_lm["flow"],
            "transformer": flow_lm["transformer"],
            "lookup_table": {"n_bins": lookup_table["n_bins"]},
        },
        "mimi": {key: config["mimi"][key] for key in _MIMI_KEYS},
    }


def _language(config: Config, source: Path | str) -> str | None:
    """A config does not state its language, but the model's name or its weights' path does."""
    clues = str(config.get("weights_path"))
    if isinstance(source, str):
        clues = f"{source} {clues}"

    for code, name in NAMES.items():
        if re.search(rf"\b{name}", clues):
            return code
    return None
