"""A Pipecat agent that speaks through Tritone, calls a tool, and is interrupted.

    pip install 'pipecat-ai[openai,cartesia,elevenlabs]'
    python with_pipecat.py --plugin cartesia

Only `make_tts` knows of Tritone. In your own agent, a real transport replaces `ToEarpiece`.
"""

import asyncio
from argparse import Namespace

from pipecat.frames.frames import (
    EndFrame,
    InterruptionFrame,
    LLMMessagesAppendFrame,
    OutputAudioRawFrame,
    StartFrame,
)
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair
from pipecat.services.cartesia.tts import CartesiaTTSService
from pipecat.services.elevenlabs.tts import ElevenLabsTTSService
from pipecat.services.llm_service import FunctionCallParams
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.tts_service import TTSService
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.workers.runner import WorkerRunner

import scripted_call
from scripted_call import Earpiece


def make_tts(flags: Namespace) -> TTSService:
    url = flags.gateway.replace("http", "ws", 1)
    if flags.plugin == "cartesia":
        return CartesiaTTSService(url=f"{url}/tts/websocket", api_key=flags.key)
    return ElevenLabsTTSService(url=url, api_key=flags.key)


async def find_booking(params: FunctionCallParams) -> None:
    """Find the caller's table, and tonight's menu."""
    await asyncio.sleep(scripted_call.TOOL_TAKES_S)
    await params.result_callback(scripted_call.BOOKING)


class ToEarpiece(BaseOutputTransport):
    """A transport whose audio goes to the scripted caller."""

    def __init__(self, earpiece: Earpiece) -> None:
        super().__init__(TransportParams(audio_out_enabled=True))
        self._earpiece = earpiece

    async def start(self, frame: StartFrame) -> None:
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame: OutputAudioRawFrame) -> bool:
        await self._earpiece.play(frame.audio)
        return True


class PipecatAgent:
    """A pipeline from the caller's text to its ear."""

    def __init__(self, flags: Namespace, llm_url: str, earpiece: Earpiece) -> None:
        settings = OpenAILLMService.Settings(
            model=flags.llm_model, system_instruction=scripted_call.INSTRUCTIONS
        )
        llm = OpenAILLMService(base_url=llm_url, api_key=flags.llm_key, settings=settings)
        self._context = LLMContext(tools=[find_booking])
        user, assistant = LLMContextAggregatorPair(self._context)

        # The transport lets each word through as it is played, so `assistant` records only those.
        pipeline = Pipeline([user, llm, make_tts(flags), ToEarpiece(earpiece), assistant])
        params = PipelineParams(audio_out_sample_rate=scripted_call.SAMPLE_RATE)
        self.worker = PipelineWorker(pipeline, params=params, enable_rtvi=False)

    async def tell(self, text: str) -> None:
        message = {"role": "user", "content": text}
        await self.worker.queue_frame(LLMMessagesAppendFrame([message], run_llm=True))

    async def interrupt(self) -> None:
        await self.worker.queue_frame(InterruptionFrame())

    def transcript(self) -> list[str]:
        said = [message for message in self._context.messages if message["role"] == "assistant"]
        return [message["content"] for message in said if message.get("content")]


async def main(flags: Namespace) -> None:
    earpiece = Earpiece()
    async with scripted_call.llm_url(flags) as llm_url:
        agent = PipecatAgent(flags, llm_url, earpiece)
        runner = WorkerRunner()
        await runner.add_workers(agent.worker)
        running = asyncio.create_task(runner.run())

        await scripted_call.make_call(agent, earpiece, flags)
        await agent.worker.queue_frame(EndFrame())
        await running


if __name__ == "__main__":
    asyncio.run(main(scripted_call.parse_flags(__doc__)))
