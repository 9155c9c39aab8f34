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

_LAST_REQUEST_TIMEOUT_S = 600
_WORKER_START_TIMEOUT_S = 60
_LOG_TAIL_CHARS = 2000


@dataclass(frozen=True)
class Load:
    """The settings of a load test, which can be run at any rate.

    `kind` is one of `traffic.KINDS`, and `workers` is the number of Locust's processes.
    """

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
        """Returns a record of every request, the warm-up's too, in the order they were due.

        The folder `audio` gets the speech, and a list of it for `tritone score`.
        """
        if audio:
            audio.mkdir(parents=True, exist_ok=True)

        # Locust runs in an empty folder, where it finds no locust.conf of the user's.
        with tempfile.TemporaryDirectory(prefix="tritone-") as scratch:
            records_file = Path(scratch, "records")
            records_file.touch()
            timeout_s = self.warm_up_s + self.duration_s + _LAST_REQUEST_TIMEOUT_S
            _run_locust(self._arguments(rate, records_file, audio), scratch, timeout_s)
            lines = records_file.read_text("utf-8").splitlines()

        records = [Record(**json.loads(line)) for line in lines]
        records.sort(key=lambda record: record.due_s)
        if audio:
            self._list_clips(records, audio / "clips.jsonl")
        return records

    def _arguments(self, rate: float, records_file: Path, audio: Path | None) -> list[str]:
        """Each worker runs one user, which is the source of an equal share of the requests."""
        flags = [
            "-f",
            str(LOCUSTFILE),
            "--headless",
            "--only-summary",
            "--exit-code-on-error=0",
            f"--host={self.url}",
            f"--users={self.workers}",
            f"--spawn-rate={self.workers}",
            f"--rate={rate / self.workers}",
            f"--seconds={self.warm_up_s + self.duration_s}",
            f"--seed={self.seed}",
            f"--words-a-second={self.words_a_second}",
            f"--voice={self.voice}",
            f"--tts-model={self.model}",
            f"--retries={self.retries}",
            f"--records={records_file}",
        ]
        if self.prompts:
            flags.append(f"--prompts={self.prompts.resolve()}")
        if audio:
            flags.append(f"--save-audio={audio.resolve()}")
        if self.workers > 1:
            flags += _flags_for_workers(self.workers)

        user_class = self.kind.title()
        return [*flags, user_class]

    def _list_clips(self, records: list[Record], path: Path) -> None:
        with path.open("w", encoding="utf-8") as file:
            for record in records:
                if record.audio and record.due_s >= self.warm_up_s:
                    print(json.dumps({"text": record.text, "audio": record.audio}), file=file)


def highest_rate(holds: Callable[[float], bool], rate: float) -> float | None:
    """Doubles or halves `rate` until the answer changes, and then bisects to within an eighth.

    It is None if not even an eighth of the first rate holds.
    """
    lowest_to_try = rate / 8
    highest_held = 0.0
    lowest_failed = None

    while lowest_to_try <= rate <= MAX_RATE:
        if holds(rate):
            highest_held = rate
        else:
            lowest_failed = rate

        if lowest_failed is None:
            rate *= 2
        elif lowest_failed - highest_held <= highest_held / 8:
            break
        else:
            rate = (highest_held + lowest_failed) / 2

    return highest_held or None


def _flags_for_workers(count: int) -> list[str]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    return [
        f"--processes={count}",
        "--master-bind-host=127.0.0.1",
        f"--master-bind-port={port}",
        f"--master-port={port}",
        f"--expect-workers-max-wait={_WORKER_START_TIMEOUT_S}",
    ]


def _run_locust(arguments: list[str], folder: str, timeout_s: float) -> None:
    command = [sys.executable, "-m", "locust", *arguments]
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as locust:
        try:
            log, _ = locust.communicate(timeout=timeout_s)
        except subprocess.TimeoutExpired:
            raise MeasurementError(
                f"requests were still open {_LAST_REQUEST_TIMEOUT_S} s after the last was due"
            ) from None
        finally:
            locust.terminate()

    if locust.returncode:
        raise MeasurementError(
            f"Locust stopped with status {locust.returncode}:\n{log[-_LOG_TAIL_CHARS:]}"
        )
