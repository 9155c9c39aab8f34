"""Tritone's Locust users. `tritone loadtest --locustfile` prints this file's path, for plain `locust -f`.

A user is not one caller. It is a source of `--rate` callers a second, who arrive whether or not the last was answered.
"""

from locust import User, events, task  # isort: skip (first, because it patches the standard library)

import itertools
import json
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import gevent
import gevent.pool
from grpc.experimental.gevent import init_gevent
from locust.exception import StopUser
from locust.runners import MasterRunner, WorkerRunner

from tritone import TritoneError

from .gateway_client import client_for
from .listener import COMPLETE, REFUSED, Record, listen
from .prompts import read_prompts
from .traffic import Plan, calls

_MAX_IN_FLIGHT = 4096  # for each user
_numbers: Iterator[int] = itertools.count()


@events.init_command_line_parser.add_listener
def _arguments(parser: Any) -> None:
    parser.add_argument("--rate", type=float, default=1.0, help="requests a second from each user")
    parser.add_argument(
        "--seconds", type=float, default=0.0, help="for how long callers arrive; 0 has no end"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--words-a-second", type=float, default=30.0, help="the LLM's pace")
    parser.add_argument("--tts-model", default="tts", help="the model's name in Triton")
    parser.add_argument(
        "--retries", type=int, default=0, help="of a gRPC stream that has heard nothing"
    )
    parser.add_argument("--voice", default="default")
    for flag, meaning in {
        "--prompts": "a file of texts, on each worker",
        "--save-audio": "a folder for each complete request's speech, on each worker",
        "--records": "a JSONL file for every request, on the master",
    }.items():
        parser.add_argument(flag, default="", help=meaning, include_in_web_ui=False)


@events.init.add_listener
def _start(environment: Any, **_: Any) -> None:
    runner, options, finished = environment.runner, environment.parsed_options, itertools.count(1)
    if not isinstance(runner, MasterRunner):
        init_gevent()  # or gRPC blocks every greenlet
    if isinstance(runner, WorkerRunner):
        return

    def keep(msg: Any, **_: Any) -> None:
        if options.records:
            with Path(options.records).open("a", encoding="utf-8") as file:
                file.write(json.dumps(msg.data) + "\n")

    def finish(**_: Any) -> None:
        if next(finished) == runner.target_user_count and options.headless:
            gevent.spawn(runner.quit)

    runner.register_message("record", keep)
    runner.register_message("finished", finish)


@events.test_start.add_listener
def _renumber(**_: Any) -> None:
    global _numbers
    _numbers = itertools.count()


class _Callers(User):
    abstract = True
    host = "localhost:8001"
    kind: str

    @task
    def arrive(self) -> None:
        options, runner = self.environment.parsed_options, self.environment.runner
        self.seed, self.speaking = (
            f"{options.seed}-{runner.worker_index}-{next(_numbers)}",
            gevent.pool.Group(),
        )
        try:
            texts = [
                prompt.text
                for prompt in read_prompts(Path(options.prompts) if options.prompts else None)
            ]
            with client_for(self.host, options.tts_model, options.retries) as self.client:
                with suppress(TritoneError):
                    self.client.speak("")  # connecting is not timed
                self.started = time.monotonic()
                for plans in calls(
                    self.kind, texts, options.rate, options.seconds or math.inf, self.seed
                ):
                    gevent.sleep(self.started + plans[0].due_s - time.monotonic())
                    for plan in plans:
                        self.speaking.spawn(
                            self.request, plan, len(self.speaking) >= _MAX_IN_FLIGHT
                        )
                self.speaking.join()
        except Exception as error:  # Locust would run the task again, without end
            self.report(Record(0, "", f"the generator failed: {error}", 0))
        finally:
            self.speaking.kill()
        runner.send_message("finished")
        raise StopUser

    def request(self, plan: Plan, crowded: bool) -> None:
        options, due_at = self.environment.parsed_options, self.started + plan.due_s
        if crowded:
            self.report(
                Record(
                    plan.due_s, plan.text, f"not sent: {_MAX_IN_FLIGHT:,} requests are in flight", 0
                )
            )
            return
        if (wait_s := due_at - time.monotonic()) > 0:
            gevent.sleep(wait_s)
        record, speech = listen(
            self.client, plan, due_at, options.words_a_second, voice=options.voice
        )
        if options.save_audio and record.outcome == COMPLETE:
            record = replace(record, audio=f"{self.seed}-{plan.due_s:.6f}.wav")
            speech.save(Path(options.save_audio, str(record.audio)))
        self.report(record)

    def report(self, record: Record) -> None:
        problem = (
            record.outcome
            if record.failed or record.outcome == REFUSED
            else "underrun" * bool(record.underruns)
        )
        self.environment.runner.send_message("record", asdict(record))
        self.environment.events.request.fire(
            request_type=self.kind,
            name="first audible audio",
            response_time=None if record.audible_s is None else 1000 * record.audible_s,
            response_length=len(record.text),
            exception=problem or None,
        )


class Sentences(_Callers):
    """Each sends a whole sentence."""

    kind = "sentences"


class Llm(_Callers):
    """Each sends a sentence a word at a time."""

    kind = "llm"


class Conversation(_Callers):
    """Each has three longer replies read as they are written, and cuts half of them off."""

    kind = "conversation"
