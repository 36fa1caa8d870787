"""Starts this package's programs. Each console script becomes one of the launchers in `bin`."""

import functools
import importlib.util
import json
import os
import signal
import sys
from pathlib import Path

_HERE = Path(__file__).parent
_SETTINGS = json.loads((_HERE / "_buildkit.json").read_bytes())


def _start(name):
    if package := _SETTINGS["runtime"]:
        runtime = importlib.util.find_spec(package)
        if not (runtime and runtime.origin):
            sys.exit(f"{name}: {package} is missing. Install this wheel again, without --no-deps.")
        os.environ["BUILDKIT_RUNTIME"] = str(Path(runtime.origin).parent)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(_HERE / "bin" / name, [name, *sys.argv[1:]])


for _number, _name in enumerate(_SETTINGS["programs"]):
    globals()[f"program_{_number}"] = functools.partial(_start, _name)
