"""The code that runs inside Triton's Python backend.

Each model.py in a model repository names a class from one of these three modules, so their names
must not change:

    tts       the model that callers use; it holds the engine
    stage     the temporal, depth and codec models
    voices    the model that lists, adds and removes voices
"""
