"""The error of load tests and benchmarks."""


class MeasurementError(Exception):
    """A failure to make a measurement. The message says why."""
