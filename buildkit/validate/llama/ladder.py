"""The checks of a llama.cpp artifact, in the order that they run."""

from buildkit.validate import static
from buildkit.validate.llama import smoke

CHECKS = (
    static.code_objects("bin/libggml-hip.so"),
    static.libraries,
    smoke.hip_backend,
    smoke.bench,
)
