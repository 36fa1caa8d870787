"""Measure `buildkit explain` on 500 MB logs, and fail if one takes 100 MB of memory.

Run it from the checkout: python -m ci.explain_memory
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from ci.benchmark.measure import cost

_LOG_MB = 500
_LIMIT_MB = 100
_ORDINARY = (
    "[{0}/9000] Building HIP object ggml/src/ggml-hip/CMakeFiles/ggml-hip.dir/file{0}.cu.o\n"
    "/opt/rocm/include/hip/hip_runtime.h:{0}:21: \x1b[35mwarning:\x1b[0m loop not unrolled\n"
    "  {0} |     __device__ void operator()(const Func & function, Args... args) const\n"
    "-- Could NOT find OpenSSL; 1 warning generated when compiling for gfx908 (no error).\n"
)
_FAILURE = "rocBLAS error: Cannot read TensileLibrary.dat: Illegal seek for GPU arch : gfx906"


def main() -> None:
    megabyte = "".join(map(_ORDINARY.format, range(4000)))[: 10**6]
    for shape, filler in {"lines": megabyte, "one line": megabyte.replace("\n", " ")}.items():
        with tempfile.TemporaryDirectory() as scratch:
            log, answer = Path(scratch, "log"), Path(scratch, "answer")
            with log.open("w") as stream:
                stream.writelines([*[filler] * _LOG_MB, _FAILURE])
            command = [sys.executable, "-m", "buildkit", "explain", str(log), "--json"]
            spent = cost(command, os.environ, answer)
            found = [finding["id"] for finding in json.loads(answer.read_text())["findings"]]
        print(f"{shape}: {spent.largest_process_mb:.0f} MB, {spent.cpu_s:.1f} CPU-seconds")
        if found != ["tensile-missing"]:
            sys.exit(f"The failure at the end of the log was read as {found}.")
        if spent.largest_process_mb >= _LIMIT_MB:
            sys.exit(f"That is over the limit of {_LIMIT_MB} MB.")


if __name__ == "__main__":
    main()
