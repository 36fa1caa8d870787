"""Run by the user's Python: print its versions as JSON. Importing torch would take seconds."""

import ast
import json
import re
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path


def folder_of(package):
    spec = find_spec(package)
    return Path(spec.origin).parent if spec and spec.origin else None


def constants(folder, file_name):
    """The strings that a module assigns to names at its top level."""
    try:
        module = ast.parse((folder / file_name).read_bytes() if folder else "")
    except (OSError, SyntaxError):
        return {}
    found = {}
    for node in module.body:
        value = getattr(getattr(node, "value", None), "value", None)
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and isinstance(value, str):
            for target in getattr(node, "targets", None) or [node.target]:
                found[getattr(target, "id", "")] = value
    return found


def torch_versions(torch):
    found = constants(torch, "version.py")
    if torch and not {"__version__", "hip"} & set(found):  # a build that works them out
        with suppress(Exception):
            module = import_module("torch")
            found = {name: getattr(module.version, name, None) for name in ("hip", "rocm", "cuda")}
            found["__version__"] = str(module.__version__)
    return {"__version__": packages().get("torch", "unknown"), **found} if torch else {}


def packages():
    found = {}
    for folder in filter(Path.is_dir, map(Path, sys.path)):
        for entry in sorted(folder.iterdir()):
            match = re.fullmatch(r"(\w[^-]*)-([^-]+)(-py[\d.]+)?\.(dist|egg)-info", entry.name)
            if match:
                found.setdefault(re.sub(r"[_.]+", "-", match[1]).lower(), match[2])
    return found


def library_dirs(torch):
    patterns = ("core/lib", "core/lib/rocm_sysdeps/lib", "core/lib/llvm/lib", "libraries*/lib")
    sdk = [path for p in patterns for path in sorted(torch.parent.glob(f"_rocm_sdk_{p}"))]
    return [str(path) for path in (torch / "lib", *sdk)]


torch = folder_of("torch")
description = {
    "python": ".".join(map(str, sys.version_info[:3])),
    "torch": torch_versions(torch),
    "triton": constants(folder_of("triton"), "__init__.py").get("__version__"),
    "packages": packages(),
    "library_dirs": library_dirs(torch) if torch else [],
}
print("\n" + json.dumps(description))
