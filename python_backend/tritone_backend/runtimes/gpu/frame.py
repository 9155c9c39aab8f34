"""A whole frame in one trip to the device, for stages that are in one process."""

from functools import partial
from typing import TYPE_CHECKING

from tritone_backend.runtimes.pooled import Slots
from tritone_backend.shapes import Shape
from tritone_backend.stages import Arrays

from .launch import GraphCounts, Launch, count_graphs, log_graphs

if TYPE_CHECKING:
    from .device import DeviceStage


class Frame:
    """Temporal and depth as one launch, which takes the place of calling them in turn.

    Its operations are depth's. For a model with no depth stage, a frame is temporal's own step.
    """

    def __init__(self, temporal: "DeviceStage", depth: "DeviceStage | None" = None) -> None:
        self._temporal = temporal
        self.launches: dict[str, dict[Shape, Launch]] = {}
        if depth is None:
            self.launches["step"] = temporal.launches["step"]
        else:
            with temporal.queue.current():
                for operation in depth.bindings:
                    self.launches[operation] = _joined_launches(temporal, depth, operation)
            temporal.queue.wait()

        self.inputs = {}
        for operation, launches in self.launches.items():
            self.inputs[operation] = launches[min(launches)].input_names
        log_graphs("frame", self.graph_counts())

    def __call__(self, operation: str, arrays: Arrays) -> Arrays:
        return self._temporal.advance(arrays, self.inputs[operation], partial(self.run, operation))

    def run(self, operation: str, inputs: Arrays, slots: Slots) -> Arrays:
        return self._temporal.launch(self.launches[operation], "step", inputs, slots)

    def graph_counts(self) -> GraphCounts | None:
        return count_graphs(self.launches) if self._temporal.queue.is_gpu else None


def _joined_launches(
    temporal: "DeviceStage", depth: "DeviceStage", operation: str
) -> dict[Shape, Launch]:
    """For each shape of temporal's step, a launch of that and then of this operation of depth."""
    launches = {}
    for shape, temporal_binding in temporal.bindings["step"].items():
        depth_binding = depth.bindings[operation][Shape(shape.rows, length=1)]
        bindings = [temporal_binding, depth_binding]
        launches[shape] = Launch(temporal.queue, shape.rows, bindings, temporal.graphs)
    return launches
