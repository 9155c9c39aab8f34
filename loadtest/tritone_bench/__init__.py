"""Every benchmark of Tritone, and what the benchmarks need.

tools/           The eight tools of `tritone bench`, one in each file.
gpu_check/       `./run gpu-check`, which checks and times the GPU path.
simulation/      A GPU server that only costs time, for `bench --simulate`.
peers/           The other engines that the built-in voice is measured against.
reference/       The packages that the models' publishers ship, for `bench --model` and the tests.
random_models/   Models of the published shapes that need no download.
"""
