"""From a command's flags to a bundle, and to the settings that it runs with.

The imports of `tritone_serve.model` wait until they are needed, because a bare install lacks them.
"""

from argparse import Namespace
from pathlib import Path
from typing import Any

from tritone_backend.bundles.manifest import Bundle
from tritone_backend.settings import Settings
from tritone_backend.text.lexicon_file import read_lexicon
from tritone_serve.config import ModelConfig

from .errors import UsageError


def model_config(args: Namespace) -> ModelConfig:
    return ModelConfig(source=args.model, voices=args.voice, codebooks=args.codebooks)


def bundle_of(args: Namespace) -> Bundle:
    """The bundle for the model, the voices and the codebooks on a command line."""
    from tritone_serve.model import build_bundle

    return build_bundle(model_config(args))


def bundle_with_voice(model: str | None, voice: str | None) -> tuple[Bundle, str | None]:
    """The bundle for a command that speaks in one voice, and the voice to ask that bundle for.

    `voice` may be a clip or a path on the hub, which the bundle then holds under a name.
    """
    from tritone_backend.families.registry import has_fixed_voice
    from tritone_build.bundler import build

    voices = [voice] if voice else []
    bundle = build(model or "builtin", voices=voices)
    if has_fixed_voice(bundle) or not voice:
        return bundle, voice
    return bundle, bundle.voices[0]


def lexicon_setting(path: Path | None) -> str | None:
    """The setting for --lexicon. The file is read here too, so that a bad line shows at once."""
    if path is None:
        return None
    read_lexicon(path)
    if not path.is_file():
        raise UsageError(
            f"the lexicon {path} must be an ordinary file, as the server reads it again"
        )
    return str(path.resolve())


def settings_from_flags(**flags: Any) -> Settings:
    """A flag that is None was not given, and leaves its setting at the default."""
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        return Settings(**given)
    except ValueError as error:
        raise UsageError(error) from None


def settings_for_this_machine(**flags: Any) -> Settings:
    """Like `settings_from_flags`, with the runtime and the device filled in."""
    from tritone_serve.model import choose_hardware

    return choose_hardware(settings_from_flags(**flags))
