"""A SIMULATION of a GPU server: the real engine, with stages that only cost time."""
