"""Small wheels, builds that hold them, and a running `index serve`."""

import base64
import hashlib
import json
import os
import tempfile
import zipfile
from contextlib import contextmanager
from pathlib import Path

from buildkit.store import builds, entries
from buildkit.support import files, home, process
from tests.support import COMMAND
from tests.support.stored import judge


def make_wheel(folder, name, version, *, requires=(), content=b"", tag="py3-none-any"):
    """A wheel whose module has its VERSION. The same arguments give the same bytes."""
    module = name.replace("-", "_").lower()
    info = f"{module}-{version}.dist-info"
    fields = [f"Name: {name}", f"Version: {version}", "Requires-Python: >=3.8,<4"]
    fields += [f"Requires-Dist: {each}" for each in requires]
    members = {
        f"{module}/__init__.py": f"VERSION = __version__ = {version!r}\n".encode(),
        f"{module}/content": content,
        f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *fields, ""]).encode(),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n".encode(),
    }
    rows = [f"{path},sha256={_record_hash(data)},{len(data)}" for path, data in members.items()]
    members[f"{info}/RECORD"] = "\n".join([*rows, f"{info}/RECORD,,", ""]).encode()
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{module}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in members.items():
            archive.writestr(zipfile.ZipInfo(member), data)
    return path


def _record_hash(data):
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


def store_wheel(name, version, **options):
    """Returns the key of the wheel's entry."""
    key = files.digest([name, version])[: entries.KEY_LENGTH]
    if not entries.get(key):
        draft = Path(tempfile.mkdtemp(dir=home.folder("drafts")))
        make_wheel(draft / "files", name, version, **options)
        entries.add(draft, key=key, name=name, inputs={}, needs=[], facts={}, notes=[])
    return key


def store_build(
    version, verdict="not-run-on-gpu", *, targets=("gfx908",), runtime="6.1+r1", **options
):
    """A build of demo-app, which pins demo-runtime. Returns its key."""
    requires = [f"demo-runtime=={runtime}", *options.pop("requires", ())]
    wheels = [
        store_wheel("demo-app", version, requires=requires, **options),
        store_wheel("demo-runtime", runtime),
    ]
    key = files.digest(version)[: entries.KEY_LENGTH]
    if not entries.get(key):
        draft = Path(tempfile.mkdtemp(dir=home.folder("drafts")))
        (draft / "files").mkdir()
        entries.add(draft, key=key, name="demo", inputs={}, needs=[], facts={}, notes=[])
    builds.record(key, "demo", version.partition("+")[0], list(targets), wheels)
    if verdict:
        judge(key, verdict)
    return key


@contextmanager
def served(folder, *flags, env=None):
    """Run `index serve` on a free port, and yield its address, which ends in a slash."""
    command = [*COMMAND, "index", "serve", folder, "--port", "0", "--json", *flags]
    with process.started(command, env=os.environ | (env or {})) as server:
        document = b""
        while not document.endswith(b"}\n"):
            line = server.stdout.readline()
            assert line, server.stderr.read()
            document += line
        yield json.loads(document)["url"]
