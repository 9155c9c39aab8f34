"""Pocket TTS's published models. Their configs are not on the hub, so the facts are here, as of pocket-tts 4.0.1."""

from typing import Any, NamedTuple

GATED, OPEN = "kyutai/pocket-tts", "kyutai/pocket-tts-without-voice-cloning"


class Model(NamedTuple):
    """The commits of its files."""

    gated: str
    open: str
    tokenizer: str
    folder: str = ""  # where that is not its name


_ENGLISH_TOKENIZER = "00eac05ed3d16bdc3f6b5d598874019c34a89214"
_SOME = "3e82814a68665eec246ff649b14c71331f955c06", "1e08e6a23401048648a9fdcfde2f89348215c2a7"
_OTHERS = "2dd944b099d06bb9edbd221fef138685711d9bf0", "4e1e0a3e611c51c0b4ed8174fc10f32a54644303"
VOICES_REVISION = "a7056f505a4a8ca72d8b5fb1440071d6f1a35739"
MODELS = {
    "english": Model(
        "db04f0e653473e5c7333c69686ac92b7460b0c1d", VOICES_REVISION, _ENGLISH_TOKENIZER
    ),
    "english_24l": Model(
        "983151f13aaeab1b13c1e5e3c2c383d49a9edf3f",
        "e7205b6ee50e654a5ea19f0e9df2b0813b05e921",
        _ENGLISH_TOKENIZER,
        "english_2026-09_24l",
    ),
    **dict.fromkeys(
        ("french", "french_24l"), Model(*_SOME, "8843db76457a91db32077edf8dfcd1c0e3e755fd")
    ),
    **{
        language + size: Model(*commits, _OTHERS[1])
        for language in ("dutch", "german", "italian", "portuguese", "spanish")
        for size, commits in (("", _SOME), ("_24l", _SOME if language == "italian" else _OTHERS))
    },
}

DEFAULT_VOICES = {"dutch": "daan", "french": "estelle", "german": "juergen", "italian": "giovanni"}
DEFAULT_VOICES |= {"portuguese": "rafael", "spanish": "lola"}
_VCTK = (
    "anna",
    "azelma",
    "charles",
    "eponine",
    "eve",
    "fantine",
    "george",
    "jane",
    "mary",
    "michael",
    "paul",
    "vera",
)
VOICES: dict[str, str | None] = {  # the licence of the recording that each was made from
    **dict.fromkeys(("alba", "daan", *_VCTK), "CC-BY-4.0"),
    **dict.fromkeys(
        ("bill_boerst", "caro_davy", "javert", "marius", "peter_yearsley", "stuart_bell"), "CC0-1.0"
    ),
    **dict.fromkeys(("giovanni", "lola"), "CC0-1.0"),  # from Common Voice
    **dict.fromkeys(("cosette", "jean"), "CC-BY-NC-4.0"),
    **dict.fromkeys(("estelle", "juergen", "rafael")),
}


def config(name: str) -> dict[str, Any]:
    language, _, large = name.partition("_")
    replaced = dict.fromkeys("’‘", "'")
    if language != "english":
        replaced |= dict.fromkeys('"“”„«»()[]' + "¡¿" * (language == "spanish"), "")
        replaced |= dict.fromkeys("–" + {"french": ":", "german": "—"}.get(language, ""), ",")
    backbone = {
        "d_model": 1024,
        "hidden_scale": 4,
        "max_period": 10_000,
        "num_heads": 16,
        "num_layers": 24 if large else 6,
    }
    return {
        "replace_characters": replaced,
        "remove_semicolons": language in ("french", "german"),
        "flow_lm": {
            "flow": {"depth": 6, "dim": 512},
            "transformer": backbone,
            "lookup_table": {"n_bins": 4000},
        },
        "mimi": {
            **{"sample_rate": 24_000, "frame_rate": 12.5, "quantizer": {"dimension": 32}},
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
