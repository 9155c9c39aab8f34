"""Continuous batching of speech streams, with no knowledge of Triton or of any one model.

Start with `engine.py`, which has the loops, and `scheduler.py`, which says what they run next.

    engine        opens and finishes streams, and runs the model's steps and the codec
    scheduler     which streams get the next step, and which the next codec call
    admission     whether there is room for one more stream
    costs         what a step and a decoded frame have cost lately
    policy        the numbers that tune the scheduler and admission; `profiles` has their values

    stream        one caller's utterance and its state, made of:
    text_queue      the text that has yet to be spoken
    audio_output    the codec's output, as samples and word times; `tempo` changes its speed
    playback        when the listener would run dry
    flow_control    backpressure from a slow reader
    sink          what a stream sends to its caller

    health        whether the stages answer
    probe         whether the engine can speak now
"""
