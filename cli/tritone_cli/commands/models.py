"""`tritone models`: a table of the published models that Tritone knows."""

from argparse import ArgumentParser, Namespace
from typing import NamedTuple

SUMMARY = "List the models that can be served."


class ListedModel(NamedTuple):
    """A row of the table."""

    name: str
    parameters: str
    download: str
    languages: str
    clones: str
    licence: str
    verified: str = "on random weights"


_HEADINGS = ["Model", "Parameters", "Download", "Languages", "Clones", "Licence", "Verified"]
_QWEN_LANGUAGES = "zh en ja ko de fr ru pt es it"

MODELS = [
    ListedModel(
        name="builtin",
        parameters="8M",
        download="none",
        languages="en",
        clones="no",
        licence="Apache-2.0",
        verified="by a recogniser",
    ),
    ListedModel(
        name="kokoro",
        parameters="82M",
        download="0.35 GB",
        languages="en es fr hi it pt",
        clones="no",
        licence="Apache-2.0",
        verified="by a recogniser",
    ),
    ListedModel(
        name="kyutai/pocket-tts[/LANGUAGE]",
        parameters="110M",
        download="0.4 GB",
        languages="one of seven",
        clones="yes",
        licence="CC-BY-4.0",
    ),
    ListedModel(
        name="kyutai/pocket-tts/LANGUAGE_24l",
        parameters="336M",
        download="1.3 GB",
        languages="one of seven",
        clones="yes",
        licence="CC-BY-4.0",
    ),
    ListedModel(
        name="kyutai/tts-0.75b-en-public",
        parameters="0.75B",
        download="1.9 GB",
        languages="en",
        clones="yes",
        licence="CC-BY-4.0",
    ),
    ListedModel(
        name="kyutai/tts-1.6b-en_fr",
        parameters="1.8B",
        download="4.1 GB",
        languages="en fr",
        clones="no",
        licence="CC-BY-4.0",
    ),
    ListedModel(
        name="Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice",
        parameters="0.9B",
        download="2.5 GB",
        languages=_QWEN_LANGUAGES,
        clones="no",
        licence="Apache-2.0",
    ),
    ListedModel(
        name="Qwen/Qwen3-TTS-12Hz-0.6B-Base",
        parameters="0.9B",
        download="2.5 GB",
        languages=_QWEN_LANGUAGES,
        clones="yes",
        licence="Apache-2.0",
    ),
    ListedModel(
        name="Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice",
        parameters="1.9B",
        download="4.5 GB",
        languages=_QWEN_LANGUAGES,
        clones="no",
        licence="Apache-2.0",
    ),
    ListedModel(
        name="Qwen/Qwen3-TTS-12Hz-1.7B-VoiceDesign",
        parameters="1.9B",
        download="4.5 GB",
        languages=_QWEN_LANGUAGES,
        clones="no",
        licence="Apache-2.0",
    ),
    ListedModel(
        name="Qwen/Qwen3-TTS-12Hz-1.7B-Base",
        parameters="1.9B",
        download="4.5 GB",
        languages=_QWEN_LANGUAGES,
        clones="yes",
        licence="Apache-2.0",
    ),
]

_NOTES = """
On a CPU, builtin starts soonest and serves the most callers. Choose kokoro for its 41 voices and
its languages, and Pocket TTS to clone a voice. The Qwen and Kyutai TTS models need a GPU.

LANGUAGE is english, french, german, spanish, italian, portuguese or dutch.
To clone with Pocket TTS, accept its terms on the hub and set HF_TOKEN.
Voices have licences of their own: see `tritone voices list --model MODEL`.
"On random weights" means that the model equals its reference package on a CPU, and has never run
on the published weights. No model has run on a GPU."""


def add_arguments(parser: ArgumentParser) -> None:
    """The command has no flags."""


def run(args: Namespace) -> None:
    from tritone_loadtest.reports.tables import as_list

    rows = [list(model) for model in MODELS]
    print(as_list([_HEADINGS, *rows]))
    print(_NOTES)
