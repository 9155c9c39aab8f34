class MeasurementError(Exception):
    """A measurement could not be made. The message says why."""
