"""Tritone's Locust users. `tritone loadtest --locustfile` prints this file's path for `locust -f`.

A user is not one caller. It is a source of `--rate` requests a second, which arrive whether or not
the last one was answered.
"""

# Locust comes first, because it patches the standard library.
from locust import User, events, task  # isort: skip

import gc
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

# Locust loads this file by its path and outside its package, so a relative import would fail.
from tritone_loadtest.gateway_client import client_for
from tritone_loadtest.listener import COMPLETE, REFUSED, Record, listen
from tritone_loadtest.prompts import read_prompts
from tritone_loadtest.traffic import Plan, calls

_MAX_IN_FLIGHT = 4096  # The limit is for each user.
_user_numbers: Iterator[int] = itertools.count()


@events.init_command_line_parser.add_listener
def _add_arguments(parser: Any) -> None:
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

    def add_path(flag: str, meaning: str) -> None:
        parser.add_argument(flag, default="", help=meaning, include_in_web_ui=False)

    add_path("--prompts", "a file of texts, on each worker")
    add_path("--save-audio", "a folder for each complete request's speech, on each worker")
    add_path("--records", "a JSONL file for every request, on the master")


@events.init.add_listener
def _set_up_process(environment: Any, **_: Any) -> None:
    """A process is a master, a worker, or both at once."""
    if not isinstance(environment.runner, MasterRunner):
        init_gevent()  # Without this, gRPC blocks every greenlet.
    if not isinstance(environment.runner, WorkerRunner):
        _collect_results(environment.runner, environment.parsed_options)


def _collect_results(runner: Any, options: Any) -> None:
    """Writes down the users' records, and ends a headless run when the last user has finished."""
    finished_users = 0

    def on_record(msg: Any, **_: Any) -> None:
        if options.records:
            with Path(options.records).open("a", encoding="utf-8") as file:
                file.write(json.dumps(msg.data) + "\n")

    def on_finished(**_: Any) -> None:
        nonlocal finished_users
        finished_users += 1
        if finished_users == runner.target_user_count and options.headless:
            gevent.spawn(runner.quit)

    runner.register_message("record", on_record)
    runner.register_message("finished", on_finished)


@events.test_start.add_listener
def _renumber_users(**_: Any) -> None:
    """A user's seed follows from its number, so each test that is started gets the same traffic."""
    global _user_numbers
    _user_numbers = itertools.count()


class _Callers(User):
    """A source of callers of one kind, each of whose requests runs in a greenlet of its own."""

    abstract = True
    host = "localhost:8001"
    kind: str

    @property
    def options(self) -> Any:
        return self.environment.parsed_options

    @task
    def arrive(self) -> None:
        runner = self.environment.runner
        self.seed = f"{self.options.seed}-{runner.worker_index}-{next(_user_numbers)}"
        self.in_flight = gevent.pool.Group()

        try:
            self._send_all()
        except Exception as error:  # If it were raised, Locust would run the task again for ever.
            self._report(Record(0, "", f"the generator failed: {error}", ended_s=0))
        finally:
            self.in_flight.kill()

        runner.send_message("finished")
        raise StopUser

    def _send_all(self) -> None:
        options = self.options
        prompts_file = Path(options.prompts) if options.prompts else None
        texts = [prompt.text for prompt in read_prompts(prompts_file)]
        seconds = options.seconds or math.inf

        with client_for(self.host, options.tts_model, options.retries) as self.client:
            with suppress(TritoneError):
                self.client.speak("")  # This connects, which is not to be timed.

            # A full garbage collection that walked every module would be timed as the server's.
            gc.freeze()
            self.started_at = time.monotonic()
            for plans in calls(self.kind, texts, options.rate, seconds, self.seed):
                gevent.sleep(self.started_at + plans[0].due_s - time.monotonic())
                for plan in plans:
                    self._start(plan)
            self.in_flight.join()

    def _start(self, plan: Plan) -> None:
        if len(self.in_flight) < _MAX_IN_FLIGHT:
            self.in_flight.spawn(self._request, plan)
            return

        outcome = f"not sent: {_MAX_IN_FLIGHT:,} requests are in flight"
        self.in_flight.spawn(self._report, Record(plan.due_s, plan.text, outcome, ended_s=0))

    def _request(self, plan: Plan) -> None:
        options = self.options
        due_at = self.started_at + plan.due_s
        wait_s = due_at - time.monotonic()
        if wait_s > 0:
            gevent.sleep(wait_s)

        record, speech = listen(
            self.client, plan, due_at, options.words_a_second, voice=options.voice
        )

        if options.save_audio and record.outcome == COMPLETE:
            name = f"{self.seed}-{plan.due_s:.6f}.wav"
            speech.save(Path(options.save_audio, name))
            record = replace(record, audio=name)
        self._report(record)

    def _report(self, record: Record) -> None:
        """Sends the record to the master, and adds the request to Locust's own statistics."""
        self.environment.runner.send_message("record", asdict(record))

        first_audio_ms = None if record.audible_s is None else 1000 * record.audible_s
        self.environment.events.request.fire(
            request_type=self.kind,
            name="first audible audio",
            response_time=first_audio_ms,
            response_length=len(record.text),
            exception=_problem(record),
        )


def _problem(record: Record) -> str | None:
    """Why Locust should count the request as a failure, if it should."""
    if record.failed or record.outcome == REFUSED:
        return record.outcome
    if record.underruns:
        return "underrun"
    return None


class Sentences(_Callers):
    """Callers who each send a whole sentence."""

    kind = "sentences"


class Llm(_Callers):
    """Callers who each send a sentence a word at a time."""

    kind = "llm"


class Conversation(_Callers):
    """Callers who have three longer replies read as they are written, and cut half of them off."""

    kind = "conversation"
