"""Runs Locust at a rate, or searches for the highest rate that holds."""

import json
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .errors import MeasurementError
from .listener import Record

LOCUSTFILE = Path(__file__).with_name("locustfile.py")
MAX_RATE = 10_000
_LAST_REQUEST_S = 600  # the longest that the last requests may take


@dataclass(frozen=True)
class Load:
    url: str
    kind: str = "sentences"
    warm_up_s: float = 5
    duration_s: float = 30
    seed: int = 0
    workers: int = 1
    words_a_second: float = 30
    model: str = "tts"
    voice: str = "default"
    prompts: Path | None = None
    retries: int = 0

    def run(self, rate: float, audio: Path | None = None) -> list[Record]:
        """Every request, the warm-up's too, in the order they were due. `audio` gets a list for `tritone score`."""
        seconds = self.warm_up_s + self.duration_s
        flags = {
            "host": self.url,
            "users": self.workers,
            "spawn-rate": self.workers,
            "rate": rate / self.workers,
        }
        flags |= {
            "seconds": seconds,
            "seed": self.seed,
            "words-a-second": self.words_a_second,
            "voice": self.voice,
        }
        flags |= {
            "tts-model": self.model,
            "prompts": self.prompts and self.prompts.resolve(),
            "exit-code-on-error": 0,
        }
        flags["retries"] = self.retries
        if audio:
            audio.mkdir(parents=True, exist_ok=True)
            flags["save-audio"] = audio.resolve()
        if self.workers > 1:
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            flags |= {
                "processes": self.workers,
                "master-bind-host": "127.0.0.1",
                "master-bind-port": port,
            }
            flags |= {"master-port": port, "expect-workers-max-wait": 60}
        command = [
            sys.executable,
            "-m",
            "locust",
            "-f",
            str(LOCUSTFILE),
            "--headless",
            "--only-summary",
        ]
        command += [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
        with tempfile.TemporaryDirectory(
            prefix="tritone-"
        ) as scratch:  # where no locust.conf of the user's is
            (path := Path(scratch, "records")).touch()
            _call(
                [*command, f"--records={path}", self.kind.title()],
                scratch,
                seconds + _LAST_REQUEST_S,
            )
            records = [Record(**json.loads(line)) for line in path.read_text("utf-8").splitlines()]
        records.sort(key=lambda record: record.due_s)
        if audio:
            rows = [
                {"text": r.text, "audio": r.audio}
                for r in records
                if r.audio and r.due_s >= self.warm_up_s
            ]
            (audio / "clips.jsonl").write_text(
                "".join(json.dumps(row) + "\n" for row in rows), "utf-8"
            )
        return records


def highest_rate(holds: Callable[[float], bool], rate: float) -> float | None:
    """Doubles or halves `rate` until the answer changes, then bisects to within an eighth."""
    low, high, least = 0.0, 0.0, rate / 8
    while least <= rate <= MAX_RATE and not (low and high and high - low <= low / 8):
        low, high = (rate, high) if holds(rate) else (low, rate)
        rate = (low + high) / 2 if high else 2 * rate
    return low or None


def _call(command: list[str], folder: str, timeout_s: float) -> None:
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as locust:
        try:
            log = locust.communicate(timeout=timeout_s)[0]
        except subprocess.TimeoutExpired:
            raise MeasurementError(
                f"requests were still open {_LAST_REQUEST_S} s after the last was due"
            ) from None
        finally:
            locust.terminate()
    if locust.returncode:
        raise MeasurementError(f"Locust stopped with status {locust.returncode}:\n{log[-2000:]}")
