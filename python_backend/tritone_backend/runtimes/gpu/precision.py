"""The floating-point type that each stage runs in."""

from tritone_backend.bundles.manifest import Bundle
from tritone_backend.stages import passage_lengths

FIRST_WITH_BFLOAT16 = (8, 0)  # a compute capability


def stage_precision(bundle: Bundle, stage: str, capability: tuple[int, int] | None) -> str:
    """The name of the stage's type on a GPU of this compute capability, or for None on a CPU.

    The transformers run in bfloat16, which is the type of their weights and cannot overflow. On a
    GPU without it, temporal takes float16. Depth takes float32 there, because Qwen3-TTS's code
    predictor passes the range of float16.

    A codec's rounding would be heard, so it stays in float32. Its products are in TF32 where a GPU
    has that. So does a stage that reads whole passages, whose durations and pitch would be heard.
    """
    if capability is None or stage == "codec" or passage_lengths(bundle):
        return "float32"
    if capability >= FIRST_WITH_BFLOAT16:
        return "bfloat16"
    if stage == "temporal":
        return "float16"
    return "float32"
