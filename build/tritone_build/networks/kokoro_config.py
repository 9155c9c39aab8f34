"""The sizes of Kokoro. Its checkpoint names none, so the defaults are those of version 1.0."""

from dataclasses import dataclass

SAMPLE_RATE = 24_000

# Durations count in ticks of 25 ms. The pitch and the generator's features have two values a tick.
TICK_SAMPLES = 600
FEATURES_PER_TICK = 2
TICKS_PER_FRAME = 2


@dataclass(frozen=True)
class KokoroConfig:
    """The widths and depths of the network."""

    symbols: int = 178
    max_symbols: int = 512
    style: int = 128  # A voice's row has two styles of this size: its timbre, then its prosody.
    width: int = 512
    text_layers: int = 3
    max_duration: int = 50

    albert_embedding: int = 128
    albert_width: int = 768
    albert_heads: int = 12
    albert_feed_forward: int = 2048
    albert_layers: int = 12

    decoder_width: int = 1024
    decoder_skip: int = 64

    # These are Tritone's own: see `kokoro_estimator.py`.
    estimate: int = 128
    known_passages: int = 2090
