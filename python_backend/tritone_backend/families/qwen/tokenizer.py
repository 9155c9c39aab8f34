"""Qwen3-TTS's tokenizer, and the limits on the texts that go in a prompt."""

from tokenizers import Tokenizer

from tritone import InvalidError
from tritone_backend.bundles.manifest import Bundle

MAX_TOKENS = {"instruction": 300, "transcript": 200}

# A text that has more characters than this for each allowed token is refused without being encoded.
_MAX_CHARS_PER_TOKEN = 20


def load_tokenizer(bundle: Bundle) -> Tokenizer:
    """The bundle's tokenizer. It has no special tokens, so a caller's text cannot make one."""
    path = bundle.folder / bundle.config["tokenizer_name"]
    return Tokenizer.from_file(str(path))


def limited_tokens(tokenizer: Tokenizer, what: str, text: str) -> list[int]:
    """The tokens of an instruction or a transcript. Raises InvalidError if there are too many."""
    max_tokens = MAX_TOKENS[what]
    if len(text) <= _MAX_CHARS_PER_TOKEN * max_tokens:
        tokens = tokenizer.encode(text).ids
        if len(tokens) <= max_tokens:
            return tokens

    max_words = max_tokens * 3 // 4
    raise InvalidError(
        f"the {what} is longer than the limit of {max_tokens} tokens, about {max_words} words"
    )
