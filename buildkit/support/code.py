"""Digests of Python code that change with what it does, and not with its comments or layout."""

import ast
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

from buildkit.support import files, text


def digest(path: Path) -> str:
    return files.digest(_plain(_parsed(path)))


def reached_from(name: str, within: tuple[str, ...]) -> dict[str, Path]:
    """The files of a loaded module, and of all that it leads to within these packages."""
    found: dict[str, Path] = {}
    prefixes = tuple(f"{package}." for package in within)
    waiting = [(name, Path(getattr(sys.modules.get(name), "__file__", None) or ""))]
    while waiting:
        module, path = waiting.pop()
        if module not in found and path.suffix.lower() == ".py" and path.is_file():
            found[module] = path
            names = (n for n in _imports(module, path) if f"{n}.".startswith(prefixes))
            waiting += ((n, _file_of(n)) for n in names)
    return found


def _imports(module: str, path: Path) -> Iterator[str]:
    """Every name that may be a module, imports within functions included."""
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(_parsed(path)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _file_of(module: str) -> Path:
    """Found without importing it, so that the answer does not depend on what has run."""
    top, *rest = module.split(".")
    loaded = sys.modules.get(top)
    places = [Path(folder, *rest) for folder in getattr(loaded, "__path__", ())]
    candidates = (file for p in places for file in (p / "__init__.py", Path(f"{p}.py")))
    return next((file for file in candidates if file.is_file()), Path())


def _parsed(path: Path) -> ast.Module:
    return ast.parse(text.read(path, "Python file"), path)


def _plain(node: object) -> object:
    """Unlike `ast.dump`, it is the same in every version of Python."""
    if isinstance(node, list):
        return [_plain(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.AST):
        return [type(node).__name__, {k: _plain(v) for k, v in ast.iter_fields(node) if v}]
    return node


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
