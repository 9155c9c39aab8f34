"""Pocket TTS's published models, as of pocket-tts 4.0.1.

Their configs are in that package and not on the hub, so the facts that we need are here.
"""

from typing import Any, NamedTuple

GATED = "kyutai/pocket-tts"
OPEN = "kyutai/pocket-tts-without-voice-cloning"
VOICES_REVISION = "a7056f505a4a8ca72d8b5fb1440071d6f1a35739"


class Model(NamedTuple):
    """Where a published model's files are."""

    gated: str  # the commit of its weights in GATED
    open: str  # the commit of its weights in OPEN
    tokenizer: str  # the commit of its tokenizer in OPEN
    folder: str = ""  # its folder, where that differs from its name


_ENGLISH = Model(
    gated="db04f0e653473e5c7333c69686ac92b7460b0c1d",
    open=VOICES_REVISION,
    tokenizer="00eac05ed3d16bdc3f6b5d598874019c34a89214",
)
_ENGLISH_24_LAYERS = Model(
    gated="983151f13aaeab1b13c1e5e3c2c383d49a9edf3f",
    open="e7205b6ee50e654a5ea19f0e9df2b0813b05e921",
    tokenizer=_ENGLISH.tokenizer,
    folder="english_2026-09_24l",
)
_OTHER_LANGUAGES = Model(
    gated="3e82814a68665eec246ff649b14c71331f955c06",
    open="1e08e6a23401048648a9fdcfde2f89348215c2a7",
    tokenizer="4e1e0a3e611c51c0b4ed8174fc10f32a54644303",
)
_OTHER_LANGUAGES_24_LAYERS = Model(
    gated="2dd944b099d06bb9edbd221fef138685711d9bf0",
    open="4e1e0a3e611c51c0b4ed8174fc10f32a54644303",
    tokenizer=_OTHER_LANGUAGES.tokenizer,
)
_FRENCH = _OTHER_LANGUAGES._replace(tokenizer="8843db76457a91db32077edf8dfcd1c0e3e755fd")

MODELS = {
    "english": _ENGLISH,
    "english_24l": _ENGLISH_24_LAYERS,
    "french": _FRENCH,
    "french_24l": _FRENCH,
    "dutch": _OTHER_LANGUAGES,
    "dutch_24l": _OTHER_LANGUAGES_24_LAYERS,
    "german": _OTHER_LANGUAGES,
    "german_24l": _OTHER_LANGUAGES_24_LAYERS,
    "italian": _OTHER_LANGUAGES,
    "italian_24l": _OTHER_LANGUAGES,
    "portuguese": _OTHER_LANGUAGES,
    "portuguese_24l": _OTHER_LANGUAGES_24_LAYERS,
    "spanish": _OTHER_LANGUAGES,
    "spanish_24l": _OTHER_LANGUAGES_24_LAYERS,
}

DEFAULT_VOICES = {
    "dutch": "daan",
    "french": "estelle",
    "german": "juergen",
    "italian": "giovanni",
    "portuguese": "rafael",
    "spanish": "lola",
}

# Each preset, with the licence of the recording that it was made from, where that is known.
VOICES: dict[str, str | None] = {
    "alba": "CC-BY-4.0",
    "daan": "CC-BY-4.0",
    # These come from VCTK.
    "anna": "CC-BY-4.0",
    "azelma": "CC-BY-4.0",
    "charles": "CC-BY-4.0",
    "eponine": "CC-BY-4.0",
    "eve": "CC-BY-4.0",
    "fantine": "CC-BY-4.0",
    "george": "CC-BY-4.0",
    "jane": "CC-BY-4.0",
    "mary": "CC-BY-4.0",
    "michael": "CC-BY-4.0",
    "paul": "CC-BY-4.0",
    "vera": "CC-BY-4.0",
    # These come from Common Voice.
    "giovanni": "CC0-1.0",
    "lola": "CC0-1.0",
    # These come from elsewhere.
    "bill_boerst": "CC0-1.0",
    "caro_davy": "CC0-1.0",
    "javert": "CC0-1.0",
    "marius": "CC0-1.0",
    "peter_yearsley": "CC0-1.0",
    "stuart_bell": "CC0-1.0",
    "cosette": "CC-BY-NC-4.0",
    "jean": "CC-BY-NC-4.0",
    "estelle": None,
    "juergen": None,
    "rafael": None,
}


def config(name: str) -> dict[str, Any]:
    """The settings of a published model that we use, in the layout of its YAML config."""
    language = name.partition("_")[0]
    layers = 24 if name.endswith("_24l") else 6
    return {
        "replace_characters": _replacements(language),
        "remove_semicolons": language in ("french", "german"),
        "flow_lm": {
            "flow": {"depth": 6, "dim": 512},
            "transformer": {
                "d_model": 1024,
                "hidden_scale": 4,
                "max_period": 10_000,
                "num_heads": 16,
                "num_layers": layers,
            },
            "lookup_table": {"n_bins": 4000},
        },
        "mimi": {
            "sample_rate": 24_000,
            "frame_rate": 12.5,
            "quantizer": {"dimension": 32},
            "seanet": {"n_filters": 64, "ratios": [6, 5, 4]},
            "transformer": {
                "d_model": 512,
                "num_heads": 8,
                "num_layers": 2,
                "context": 250,
                "dim_feedforward": 2048,
            },
        },
    }


def _replacements(language: str) -> dict[str, str]:
    """The characters that the language's model is not given, and what stands in for each."""
    replacements = {"’": "'", "‘": "'"}
    if language == "english":
        return replacements

    dropped = '"“”„«»()[]'
    read_as_commas = "–"
    if language == "spanish":
        dropped += "¡¿"
    elif language == "french":
        read_as_commas += ":"
    elif language == "german":
        read_as_commas += "—"

    replacements |= dict.fromkeys(dropped, "")
    replacements |= dict.fromkeys(read_as_commas, ",")
    return replacements
