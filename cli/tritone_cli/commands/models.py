"""`tritone models`."""

from argparse import Namespace

from tritone_loadtest.reports.tables import as_list

_TEN = "zh en ja ko de fr ru pt es it"
_RANDOM = "on random weights"
_MODELS = [
    ["Model", "Parameters", "Download", "Languages", "Clones", "Licence", "Verified"],
    ["builtin", "16M", "64 MB", "en", "no", "Apache-2.0", "by a recogniser"],
    ["kyutai/pocket-tts[/LANGUAGE]", "110M", "0.4 GB", "one of seven", "yes", "CC-BY-4.0", _RANDOM],
    [
        "kyutai/pocket-tts/LANGUAGE_24l",
        "336M",
        "1.3 GB",
        "one of seven",
        "yes",
        "CC-BY-4.0",
        _RANDOM,
    ],
    ["kyutai/tts-0.75b-en-public", "0.75B", "1.9 GB", "en", "yes", "CC-BY-4.0", _RANDOM],
    ["kyutai/tts-1.6b-en_fr", "1.8B", "4.1 GB", "en fr", "no", "CC-BY-4.0", _RANDOM],
    ["Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice", "0.9B", "2.5 GB", _TEN, "no", "Apache-2.0", _RANDOM],
    ["Qwen/Qwen3-TTS-12Hz-0.6B-Base", "0.9B", "2.5 GB", _TEN, "yes", "Apache-2.0", _RANDOM],
    ["Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice", "1.9B", "4.5 GB", _TEN, "no", "Apache-2.0", _RANDOM],
    ["Qwen/Qwen3-TTS-12Hz-1.7B-VoiceDesign", "1.9B", "4.5 GB", _TEN, "no", "Apache-2.0", _RANDOM],
    ["Qwen/Qwen3-TTS-12Hz-1.7B-Base", "1.9B", "4.5 GB", _TEN, "yes", "Apache-2.0", _RANDOM],
]
_NOTES = """
LANGUAGE is english, french, german, spanish, italian, portuguese or dutch. To clone with Pocket TTS, accept its
terms on the hub and set HF_TOKEN. Voices have licences of their own: see `tritone voices list --model MODEL`.
"On random weights": it equals its maker's package on a CPU, and has never run on the published weights.
No model has run on a GPU."""


def run(args: Namespace) -> None:
    print(as_list(_MODELS), _NOTES, sep="\n")
