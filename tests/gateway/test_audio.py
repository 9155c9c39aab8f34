"""The resampler and the encoders."""

import numpy as np
import psutil
import pytest

from helpers.serving import decoded
from tritone_backend.engine.tempo import Tempo
from tritone_gateway.audio import FORMATS, RATES, AudioFormat, Encoder

MODEL_RATE = 22_050


def one_second_of_two_tones():
    time_s = np.arange(MODEL_RATE) / MODEL_RATE
    low = np.sin(2 * np.pi * 1000 * time_s)
    high = np.sin(2 * np.pi * 7000 * time_s)
    return (8000 * (low + high)).astype(np.int16)


def resampled(chunks, rate):
    encoder = Encoder(AudioFormat.of("pcm", rate))
    parts = [encoder.encode(chunk, MODEL_RATE, last=chunk is chunks[-1]) for chunk in chunks]
    return b"".join(parts)


@pytest.mark.parametrize("rate", RATES)
def test_resampling_keeps_its_state_across_chunks_and_does_not_alias(rate):
    tones = one_second_of_two_tones()

    data = resampled(np.split(tones, [1, 1, 700, 9000]), rate)

    assert data == resampled([tones], rate)
    assert len(data) == 2 * rate

    # The signal lasts one second, so each bin of its spectrum is one hertz wide.
    windowed = np.frombuffer(data, "<i2") * np.hanning(rate)
    power = np.abs(np.fft.rfft(windowed)) ** 2
    power_in_the_tones = power[998:1003].sum() + power[6998:7003].sum()
    assert power_in_the_tones > 0.999 * power.sum()


@pytest.mark.parametrize(
    ("rate", "bit_rate"), [(22_050, 32_000), (24_000, None), (44_100, 128_000)]
)
def test_a_stream_of_mp3_keeps_up_with_its_samples(rate, bit_rate):
    encoder = Encoder(AudioFormat.of("mp3", rate, bit_rate))

    samples, _ = decoded(encoder.encode(one_second_of_two_tones(), MODEL_RATE, last=False))

    assert len(samples) / rate > 0.94


@pytest.mark.parametrize("name", FORMATS)
def test_a_stream_starts_no_threads_for_its_format_or_speed(name):
    threads_before = psutil.Process().num_threads()
    samples = np.ones(8000, np.int16)

    streams = [(Encoder(AudioFormat.of(name)), Tempo(2, MODEL_RATE)) for _ in range(10)]
    for encoder, tempo in streams:
        encoder.encode(tempo.change(samples), MODEL_RATE, last=False)

    assert psutil.Process().num_threads() < threads_before + len(streams)
