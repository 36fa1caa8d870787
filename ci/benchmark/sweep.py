"""Running a HIP back end's dispatch code without a card. See data/sweep.cpp."""

from pathlib import Path

from buildkit.binaries import elf
from buildkit.errors import BuildError
from buildkit.support import files, process
from buildkit.toolchain.model import Rocm

_SOURCE = Path(__file__).parent / "data/sweep.cpp"


def build(rocm: Rocm, ggml: Path, artifact: Path, folder: Path) -> Path:
    """The program, for the source folder `ggml` and an artifact that was built from it."""
    program, backend = folder / "sweep", elf.read(artifact / "bin/libggml-hip.so")
    assert backend
    files.copy_writable(artifact / "lib/libggml-base.so", folder / "libggml-base.so")
    (folder / "libggml-base.so.0").symlink_to("libggml-base.so")  # the typed recipe's name for it
    clang: list[str | Path] = [rocm.clang.with_name("clang++")]
    clang += [f"--sysroot={rocm.sysroot}"] if rocm.sysroot else []
    headers = ["-D__HIP_PLATFORM_AMD__", f"-I{ggml}/include", f"-idirafter{rocm.prefix}/include"]
    commands = [
        [*clang, *headers, _SOURCE, "-rdynamic", f"-L{folder}", "-lggml-base", "-o", program]
    ]
    # The program itself has the functions, so ROCm's libraries may be empty.
    commands += [
        [*clang, "-shared", "-xc", "/dev/null", "-o", folder / name]
        for name in backend.needed
        if "hip" in name or "roc" in name
    ]
    for command in commands:
        result = process.run(command, env=rocm.environment())
        if not result.ok:
            raise BuildError("The sweep does not compile.", result.tail())
    return program


def run(program: Path, library: Path, target: str) -> process.Result:
    env = {
        "LD_LIBRARY_PATH": str(program.parent),
        "GGML_CUDA_DISABLE_GRAPHS": "1",
        "GGML_NO_BACKTRACE": "1",
    }
    return process.run([program, library, target], env=env, cwd=program.parent)
