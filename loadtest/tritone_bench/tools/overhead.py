"""`tritone bench --overhead`: what the engine and Triton cost, with stages that cost next to nothing."""

import gc
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from tritone import Client
from tritone_backend.bundles.manifest import STAGES, Bundle
from tritone_backend.engine.engine import Engine
from tritone_backend.engine.profiles import gpu_policy
from tritone_backend.launcher.server import launch
from tritone_backend.options import Options
from tritone_backend.runtimes import load_stages
from tritone_backend.settings import Settings
from tritone_backend.stages import Arrays, Stage, Stages
from tritone_build.checkpoints.dsm import BUILTIN, Checkpoint
from tritone_build.checkpoints.parts import MIMI
from tritone_loadtest.listener import Record, listen
from tritone_loadtest.reports.summary import summarise
from tritone_loadtest.traffic import Plan

from .against_peers import text_of

STREAMS = 64
_COUNTS, _STEPS, _ROUNDS = (64, 160, 640), 200, 3
_APART_S = 0.05  # from one caller to the next
_GRAPHS = {
    "temporal": """(int64[b,1] last_text, int64[b,32] last_codes, int64[b,2] text_choices, float[b,1] text_temperature,
        float[b,1] text_uniform, int64[b,1] "state.x") => (int64[b,1] word, int64[b,1] "next.x") <float often = {0.5}>
        { "next.x" = Identity("state.x") wants = Less(text_uniform, often) word = Cast<to=7>(wants) }""",
    "depth": "(float[b,1] temperature, float[b,32] uniform) => (int64[b,32] codes) { codes = Cast<to=7>(uniform) }",
    "codec": """(int64[b,n,32] codes, int64[b,1] "state.x") => (float[b,m] audio, int64[b,1] "next.x")
        <int64[1] last = {2}, float[2] tone = {0.1, -0.1}, int64[3] periods = {1, 1, 960}>
        { "next.x" = Identity("state.x") first = ReduceMax(codes, last) zeros = Cast<to=1>(first)
          period = Add(zeros, tone) frames = Tile(period, periods) audio = Flatten(frames) }""",
}


def hollow_bundle(folder: Path) -> Bundle:
    """The 1.6B's codebooks, delays and frames, with the built-in voice's text. It speaks a tone."""
    builtin = Checkpoint.open(BUILTIN)
    (folder / "tokenizer.model").write_bytes(builtin.tokenizer())
    for name, graph in _GRAPHS.items():
        onnx.save(
            onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {graph}'),
            folder / f"{name}.onnx",
        )
    config: dict[str, Any] = builtin.config | {
        "delays": [0, 0] + [2] * 31,
        "tokenizer_name": "tokenizer.model",
    }
    config["tts_config"] = config["tts_config"] | {"audio_delay": 1.28, "final_padding": 4}
    stages = {name: {"step": f"{name}.onnx"} for name in STAGES}
    rate, frame = MIMI["sample_rate"], MIMI["frame_samples"]
    (
        bundle := Bundle(folder, "dsm", rate, frame, 0, ["default"], stages, config, {})
    ).write_manifest()
    return bundle


def overhead(settings: Settings, seconds: float) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="tritone-") as folder:
        bundle = hollow_bundle(Path(folder))
        rounds = [
            [_own_work_ms(bundle, count, settings.profile) for count in _COUNTS]
            for _ in range(_ROUNDS)
        ]
        own = dict(zip(map(str, _COUNTS), map(min, zip(*rounds, strict=True)), strict=True))
        settings = replace(settings, bundle=folder, slots=STREAMS)
        with launch(settings) as server, Client(server.address(), retries=0) as client:
            text, started = text_of(int(20 * seconds)), time.monotonic()

            def call(i: int) -> Record:
                time.sleep(max(started + i * _APART_S - time.monotonic(), 0))
                return listen(client, Plan(i * _APART_S, text, i), started + i * _APART_S, 0)[0]

            with ThreadPoolExecutor(STREAMS) as callers:
                records = list(callers.map(call, range(STREAMS)))
    ends = [record.due_s + record.ended_s for record in records]
    together = sum(
        end > records[-1].due_s and bool(r.chunks) for end, r in zip(ends, records, strict=True)
    )
    return {"own_work_ms": own, "triton": {"together": together} | summarise(records, 0, max(ends))}


def _own_work_ms(bundle: Bundle, count: int, profile: str) -> float:
    """For each step of all streams: everything in both loops but the stages' own time, batched as on a GPU."""
    settings, spent_s, rows = Settings(slots=count), 0.0, 0

    def untimed(name: str, stage: Stage) -> Stage:
        def call(operation: str, arrays: Arrays) -> Arrays:
            nonlocal spent_s, rows
            rows += 0 if name == "codec" else len(arrays["rows"])
            spent_s += time.perf_counter()
            outputs = stage(operation, arrays)
            spent_s -= time.perf_counter()
            return outputs

        return call

    stages = Stages(
        **{
            name: untimed(name, stage)
            for name, stage in vars(load_stages(bundle, settings)).items()
        }
    )
    engine = Engine(bundle, stages, settings, gpu_policy(profile, count), lambda: 0.0)
    text = text_of(1700)
    gc.collect()
    gc.freeze()  # as the tts model does
    for seed in range(count):
        engine.write(engine.open(Options(seed=seed), lambda output: None), text, end=True)
    spent_s -= time.perf_counter()
    while rows < _STEPS * count:
        engine.step()
        engine.decode()
    return 1000 * (spent_s + time.perf_counter()) * count / rows
