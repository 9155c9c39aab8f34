"""A bundle whose stages cost next to nothing, for timing all that is around them."""

from pathlib import Path

import onnx

from tritone_backend.bundles.manifest import Bundle
from tritone_build.checkpoints.dsm import BUILTIN, DsmCheckpoint
from tritone_build.checkpoints.mimi import MIMI

_TOKENIZER = "tokenizer.model"

# The graphs are in ONNX's text format, where the type 7 is int64 and 1 is float.
_HEADER = '<ir_version: 10, opset_import: ["": 21]> g '

# Temporal asks for the next word on half of its steps.
_TEMPORAL = """(
    int64[b,1] last_text,
    int64[b,32] last_codes,
    int64[b,2] text_choices,
    float[b,1] text_temperature,
    float[b,1] text_uniform,
    int64[b,1] "state.position"
) => (int64[b,1] word, int64[b,1] "next.position")
<float often = {0.5}>
{
    "next.position" = Identity("state.position")
    wants = Less(text_uniform, often)
    word = Cast<to=7>(wants)
}"""

# Every code that depth draws is 0.
_DEPTH = """(float[b,1] temperature, float[b,32] uniform) => (int64[b,32] codes)
{
    codes = Cast<to=7>(uniform)
}"""

# The codec makes 1,920 samples of a tone for each frame.
_CODEC = """(int64[b,n,32] codes, int64[b,1] "state.x") => (float[b,m] audio, int64[b,1] "next.x")
<int64[1] last = {2}, float[2] tone = {0.1, -0.1}, int64[3] periods = {1, 1, 960}>
{
    "next.x" = Identity("state.x")
    first = ReduceMax(codes, last)
    zeros = Cast<to=1>(first)
    period = Add(zeros, tone)
    frames = Tile(period, periods)
    audio = Flatten(frames)
}"""
_GRAPHS = {"temporal": _TEMPORAL, "depth": _DEPTH, "codec": _CODEC}


def hollow_bundle(folder: Path) -> Bundle:
    """Writes a bundle that speaks a tone.

    It has the codebooks, delays and frames of Kyutai's 1.6B model, and it reads text as the
    built-in voice does.
    """
    builtin = DsmCheckpoint.open(BUILTIN)
    (folder / _TOKENIZER).write_bytes(builtin.tokenizer())
    for stage, graph in _GRAPHS.items():
        onnx.save(onnx.parser.parse_model(_HEADER + graph), folder / f"{stage}.onnx")

    tts_config = {**builtin.config["tts_config"], "audio_delay": 1.28, "final_padding": 4}
    del tts_config["phoneme_codes"]  # Its codes stand for nothing.
    config = {
        **builtin.config,
        "delays": [0, 0] + [2] * 31,
        "tokenizer_name": _TOKENIZER,
        "tts_config": tts_config,
    }
    bundle = Bundle(
        folder,
        family="dsm",
        sample_rate=MIMI["sample_rate"],
        frame_samples=MIMI["frame_samples"],
        lookahead_frames=0,
        voices=["default"],
        stages={stage: {"step": f"{stage}.onnx"} for stage in _GRAPHS},
        config=config,
        files={},
    )
    bundle.write_manifest()
    return bundle
