"""The checks that every llama.cpp build gets, with or without a GPU."""

import json
from collections.abc import Iterator

from buildkit.validate import static
from buildkit.validate.llama import tiny_model
from buildkit.validate.model import Check, Subject, failed, failed_run, passed, skipped


def hip_backend(subject: Subject) -> Iterator[Check]:
    """When the HIP library does not load, ggml goes on without it and says nothing."""
    name = "hip-backend"
    result = subject.run("llama-bench", "--list-devices")
    if not result.ok:
        yield failed_run(name, result)
    elif "loaded ROCm backend" in result.stderr:
        yield passed(name, "ggml loaded libggml-hip.so.")
    elif static.lacks_runtime(subject):
        yield skipped(name, "Built with --runtime system, and no ROCm here fits it.")
    else:
        yield failed(name, f"ggml did not load libggml-hip.so:\n{result.tail()}")


def bench(subject: Subject) -> Iterator[Check]:
    """llama-bench prints `ROCm` and exits 0 without a GPU too. Only `gpu_info` tells."""
    name = "llama-bench"
    model = subject.runner.place(tiny_model.path())
    arguments = ("-p", "64", "-n", "16", "-r", "1", "-t", "1", "-ngl", "99", "-o", "json")
    result = subject.run("llama-bench", "-m", model, *arguments)
    try:
        rows = json.loads(result.stdout)
    except ValueError:
        rows = []
    if not (result.ok and rows and all(row["avg_ts"] > 0 for row in rows)):
        yield failed_run(name, result)
    elif rows[0]["gpu_info"]:
        yield passed(name, f"A generated model ran on {rows[0]['gpu_info']}.", on_gpu=True)
    elif subject.gpus:
        yield failed(name, f"A GPU is here, but llama-bench ran on the CPU:\n{result.tail()}")
    else:
        yield passed(name, "A generated model ran on the CPU. No GPU was used.")
