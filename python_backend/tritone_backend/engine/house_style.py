"""How a server reads text, whatever the stream: its model's languages, and its own lexicon."""

from contextlib import suppress
from pathlib import Path

from tritone_backend.families.family import Family
from tritone_backend.options import Options
from tritone_backend.text.languages import uses_latin_letters
from tritone_backend.text.lexicon_file import read_lexicon
from tritone_backend.text.normalize.lexicon import Lexicon
from tritone_backend.text.normalize.reader import Conventions
from tritone_backend.text.normalize.rulebooks import RULEBOOKS
from tritone_backend.text.normalize.spoken import spoken_text

_NEEDS_EVERY_TABLE = "2027-01-09 5 km 5 CHF ж"


class HouseStyle:
    """The source of each stream's `Conventions`."""

    def __init__(self, family: Family, usual_language: str | None, lexicon_file: str) -> None:
        """Raises InvalidError for a lexicon that cannot be read."""
        self._family = family
        self._usual_language = usual_language
        self._latin_only = bool(family.languages) and all(map(uses_latin_letters, family.languages))
        self._lexicon = Lexicon(read_lexicon(Path(lexicon_file)) if lexicon_file else {})

        # The tables are read from the disk now, and not while streams wait. The GPU check runs
        # without the packages that hold them.
        with suppress(ModuleNotFoundError):
            for language in RULEBOOKS.keys() & family.languages:
                spoken_text(_NEEDS_EVERY_TABLE, Conventions(language, latin_only=True))

    def conventions(self, options: Options) -> Conventions:
        voice_language = self._family.voice_language(options.voice)
        return Conventions(
            language=options.language or voice_language or self._usual_language,
            lexicons=[Lexicon(options.pronunciations), self._lexicon],
            normalise=options.normalize,
            latin_only=uses_latin_letters(voice_language) if voice_language else self._latin_only,
        )
