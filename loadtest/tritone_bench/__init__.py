"""Benchmarks that reach inside the engine: the GPU check, the simulation, and the random models that they run."""
