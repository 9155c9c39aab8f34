"""Pins a release, for tests/system/test_released_*.py: what it stores, speaks and offers.

In a checkout of the release, once `./run test` has filled its .venv:

    cd tests && ../.venv/bin/python -m data.released

That makes a folder beside this file, named after the commit. Commit it, and never write it again
with later code. The tests find every such folder. Nothing is downloaded, and every weight is made
up.

    interface.json    the release's flags, imports, variables, routes, metrics, tensors and options
    utterances.json   for each bundle, the texts and options that were spoken
    files.tar.xz      bundles/, voices/ (the store), pushed/, repository/, spoken/ (the recordings),
                      and clip.wav and clip.json, which the stored voices were cloned from

This file is a `__main__` so that the reference packages' process does not import it, and with it
our versions of their dependencies.
"""

import json
import lzma
import os
import subprocess
import tarfile
import tempfile
from dataclasses import asdict, fields
from pathlib import Path

import numpy as np
from starlette.routing import WebSocketRoute

from data.released import checkpoints, interface, speech
from helpers.serving import serving
from helpers.support import ROOT, clip_samples, tritone
from tritone_backend import LocalEngine
from tritone_backend.options import Options
from tritone_backend.runtimes import load_stages
from tritone_backend.settings import Settings
from tritone_build.bundler import build
from tritone_build.saving import save
from tritone_gateway.dialects import gradium, kyutai, nari, native, openai

TEXT = "Please stay on the line."
STORED_VOICE = "mine"
# For each bundle that can clone.
TRANSCRIPTS = {"kyutai-0.75b": None, "pocket": None, "qwen-base": "Good morning."}
PAGES = ["/", "/docs", "/openapi.json"]
# Long enough that its prefill takes several calls.
INSTRUCTION = "Speak slowly and warmly, as if to a child who cannot get to sleep."


def utterance(voice, text=TEXT, seed=1, **options):
    """Leaves nothing to a default that a later release might change."""
    explicit = {
        "voice": voice,
        "seed": seed,
        "temperature": 0.6,
        "language": "en",
        "normalize": False,
        "speed": 1,
    }
    return {"text": text, "options": explicit | options}


# With these texts and seeds, the made-up models make several frames and then end by themselves.
UTTERANCES = {
    "dsm": [utterance("default")],
    "kyutai-1.6b": [
        utterance("ada", "Please stay. <turn/> I will.", second_voice="bo", guidance=2.5)
    ],
    "kyutai-0.75b": [utterance("bo", guidance=3), utterance(STORED_VOICE, guidance=2)],
    "pocket": [utterance("alba"), utterance(STORED_VOICE, "Your table is ready.")],
    "qwen-custom": [
        utterance("ryan", seed=3, whole_text=False),
        utterance("serena", seed=4, whole_text=True, instruction=INSTRUCTION),
    ],
    "qwen-base": [
        utterance(STORED_VOICE, seed=3, whole_text=False),
        utterance(STORED_VOICE, seed=3, whole_text=True),
    ],
}

# No value is the default, so that a variable which is no longer read shows.
SETTINGS = Settings(
    bundle="bundle",
    slots=3,
    idle_timeout_s=4.0,
    inline_stages=True,
    runtime="torch",
    device="cpu",
    profile="latency",
    float32=True,
    max_queued_s=5.0,
    read_timeout_s=6.0,
    stall_timeout_s=7.0,
    max_load=8.0,
)


def write_bundles(files, scratch):
    for name, (checkpoint, voices) in checkpoints.write_all(scratch / "checkpoints").items():
        bundle = build(str(checkpoint), voices=[str(voice) for voice in voices])
        save(bundle, files / "bundles" / name)


def write_voices(files):
    clip = files / "clip.wav"
    clip_samples(clip, seconds=1.3)
    for name, transcript in TRANSCRIPTS.items():
        with LocalEngine(files / "bundles" / name) as engine:
            engine.add_voice(STORED_VOICE, clip, transcript=transcript)
    write_json({"voice": STORED_VOICE, "transcripts": TRANSCRIPTS}, files / "clip.json")


def write_recordings(files):
    (files / "spoken").mkdir()
    for name, utterances in UTTERANCES.items():
        bundle = build(str(files / "bundles" / name))
        stages = load_stages(bundle, Settings(slots=1, runtime="onnx", device="cpu", float32=True))
        for number, spoken in enumerate(utterances):
            recording = speech.record(bundle, stages, spoken)
            if bundle.family != "kyutai":  # which has no int8 to compare with them
                greedy = speech.record_greedy(bundle, stages, spoken, recording)
                recording["greedy_codes"] = greedy["codes"]
            recording["wave"] = recording["wave"].astype(np.float16)
            np.savez(files / "spoken" / f"{name}.{number}.npz", **recording)


def write_deliveries(files):
    pocket = files / "bundles" / "pocket"
    pushed = tritone("push", pocket, f"{files / 'pushed'}#pocket")
    pushed.check_returncode()
    built = tritone(
        "build", pocket, "--repository", files / "repository", "--prefix=old", "--slots=2"
    )
    built.check_returncode()


def describe_interface(bundle_folder):
    routes = [
        route
        for dialect in (openai, native, gradium, kyutai, nari)
        for route in dialect.router.routes
    ]
    with serving("--model", bundle_folder, "--slots=1", "--device=cpu") as running:
        return {
            "commands": interface.commands(),
            "imports": interface.imports(),
            "variables": interface.variables(),
            "settings": {"environment": SETTINGS.environment(), "fields": asdict(SETTINGS)},
            "options": [field.name for field in fields(Options)],
            "tensors": interface.tensors(running),
            "metrics": interface.metrics(running),
            "routes": interface.routes(running),
            "pages": PAGES,
            "websockets": [route.path for route in routes if isinstance(route, WebSocketRoute)],
        }


def write_archive(files, path):
    def anonymous(member):
        member.uid = member.gid = member.mtime = 0
        member.uname = member.gname = ""
        return member

    with tarfile.open(path, "w:xz", preset=9 | lzma.PRESET_EXTREME) as archive:
        for entry in sorted(files.iterdir()):
            archive.add(entry, entry.name, filter=anonymous)


def write_json(content, path):
    path.write_text(json.dumps(content, indent=1) + "\n", "utf-8")


def main():
    commit = subprocess.check_output(
        ["git", "rev-parse", "--short=7", "HEAD"], cwd=ROOT, text=True
    ).strip()
    release = Path(__file__).with_name(commit)
    release.mkdir()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        files = scratch / "files"
        os.environ["TRITONE_HOME"] = str(scratch / "home")
        os.environ["TRITONE_VOICES"] = str(files / "voices")
        os.environ["NO_TORCH_COMPILE"] = "1"  # moshi's own switch
        write_bundles(files, scratch)
        write_voices(files)
        write_recordings(files)
        write_deliveries(files)
        write_archive(files, release / "files.tar.xz")
        write_json(UTTERANCES, release / "utterances.json")
        write_json(describe_interface(files / "bundles" / "pocket"), release / "interface.json")


if __name__ == "__main__":
    main()
