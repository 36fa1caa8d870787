"""Loads the ROCm runtime and ggml's back ends, which ggml would look for only beside Python.

Added by buildkit. It does for the bindings what the launcher does for the programs.
"""

import ctypes
import importlib.util
import json
import os
import warnings
from contextlib import suppress
from pathlib import Path

_HERE = Path(__file__).parent
_SETTINGS = json.loads((_HERE / "_buildkit.json").read_bytes())
# Only the programs use these, and Python's ssl module must get the host's.
_NOT_FOR_PYTHON = ("libssl.", "libcrypto.")
# Python's curses and readline need the host's, which may be newer than ours.
_HOSTS_FIRST = ("libtinfo.",)


def _load():
    _prepare_environment()
    try:
        if _SETTINGS["runtime"]:
            _load_bundled_runtime(_SETTINGS["runtime"])
        else:
            _load_system_runtime()
        # ggml would pass over a HIP library that cannot load, and use the CPU without a word.
        ctypes.CDLL(str(_HERE / "lib/libggml-hip.so"))
    except OSError as error:
        raise ImportError(f"The HIP back end cannot load: {error}\n{_advice(error)}") from None
    ggml = ctypes.CDLL(str(_HERE / "lib/libggml.so"))
    ggml.ggml_backend_load_all_from_path(os.fsencode(_HERE / "lib"))


def _load_bundled_runtime(package):
    """The loader takes a library that is loaded already for any later need of that name."""
    found = importlib.util.find_spec(package)
    if not (found and found.origin):
        raise ImportError(f"{package} is missing. Install this wheel again, without --no-deps.")
    runtime = Path(found.origin).parent
    for name in _SETTINGS["load_order"]:
        if name.startswith(_NOT_FOR_PYTHON):
            continue
        # Two copies of a library would share its symbols but not its state.
        if _opens(name, 0 if name.startswith(_HOSTS_FIRST) else os.RTLD_NOLOAD):
            continue
        ctypes.CDLL(str(runtime / "lib" / name))
        if name.startswith("librocblas."):
            os.environ["ROCBLAS_TENSILE_LIBPATH"] = str(runtime / "lib/rocblas/library")
            os.environ.setdefault("ROCBLAS_USE_HIPBLASLT", "0")
    os.environ.setdefault("AMDGPU_ASIC_ID_TABLE_PATHS", str(runtime / "share/libdrm"))


def _load_system_runtime():
    if _opens(str(_HERE / "lib/libggml-hip.so")):
        return
    chosen = [f"{os.environ['ROCM_PATH']}/lib"] if os.environ.get("ROCM_PATH") else []
    for folder in map(Path, [*chosen, *_SETTINGS["system_libraries"]]):
        if any(folder.glob("libamdhip64.so.*")):
            for name in ("libamdhip64", "librocblas", "libhipblas", "librccl"):
                for path in sorted(folder.glob(f"{name}.so.*"))[:1]:
                    _opens(str(path))
            return


def _opens(name, mode=0):
    with suppress(OSError):
        ctypes.CDLL(name, mode)
        return True
    return False


def _advice(error):
    if not _SETTINGS["runtime"]:
        return "This wheel needs the ROCm that it was built with. Set ROCM_PATH to its folder."
    if "GLIBC_" in str(error):
        return "This host's glibc is too old. Start Python with `buildkit run -- python`."
    if "libstdc++" in str(error):
        return f"An older C++ library was loaded first. Import {__package__} before all else."
    return "Install the wheels again, with the command that the build printed."


def _prepare_environment():
    """Hides the GPUs that we have no code for, and whatever would crash HIP as it starts."""
    library = ctypes.CDLL(str(_HERE / "lib/libbuildkit-environment.so"))
    prepare, getenv = library.buildkit_prepare_environment, ctypes.CDLL(None).getenv
    prepare.restype = getenv.restype = ctypes.c_char_p
    warning = prepare(_SETTINGS["targets"].encode(), _SETTINGS["gfx_target_versions"].encode())
    if warning:
        warnings.warn(os.fsdecode(warning), RuntimeWarning, stacklevel=2)
    # os.environ is a copy. What was dropped stays in it, for compilers that this Python starts.
    for name in (b"ROCR_VISIBLE_DEVICES", b"TMPDIR"):
        if (value := getenv(name)) is not None:
            os.environb[name] = value


if "LLAMA_CPP_LIB_PATH" not in os.environ:  # which names libraries other than ours
    _load()
