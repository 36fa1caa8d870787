"""A Debian 13 system with Python and no ROCm, to install wheels into."""

import fcntl
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from buildkit.support import files
from buildkit.toolchain import mirror

# The mounts are private to this command, so the root on disk stays as it was made.
_ENTER = """
mount -t proc proc "$1/proc" && mount --rbind /dev "$1/dev" && mount --bind "$2" "$1/mnt" &&
root=$1 && shift 2 && exec chroot "$root" env -i -C /mnt HOME=/mnt TMPDIR=/mnt PATH=/usr/bin "$@"
"""


@contextmanager
def _once(folder):
    """Yields whether `folder` is still to be made, and keeps other workers waiting meanwhile."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield not folder.exists()


def root(shared_home):
    folder = shared_home / "test-inputs/debian13"
    with _once(folder) as absent:
        if absent:
            # mmdebstrap cannot work in a path with a space.
            with tempfile.TemporaryDirectory() as scratch, files.atomically(folder) as draft:
                Path(scratch).chmod(0o755)
                source = f"deb {mirror.host_mirrors()[0]} trixie main"
                options = ["--variant=essential", "--include=python3-venv,libstdc++6", "--quiet"]
                subprocess.run(
                    ["mmdebstrap", *options, "trixie", f"{scratch}/root", source], check=True
                )
                subprocess.run(["mv", f"{scratch}/root", draft], check=True)
    return folder


def wheels_for(shared_home, python_version, requirements):
    """A folder with these public wheels, since the root knows nothing of this host's mirrors."""
    folder = shared_home / f"test-inputs/wheels-{files.digest([python_version, requirements])[:8]}"
    with _once(folder) as absent:
        if absent:
            with files.atomically(folder) as draft:
                pip = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", draft]
                choice = ["--only-binary=:all:", "--python-version", python_version]
                subprocess.run([*pip, *choice, *requirements], check=True)
    return folder


def inside(root, shared):
    """The start of a command that runs in the root, with the folder `shared` as its /mnt."""
    return ["unshare", "--mount", "sh", "-c", _ENTER, "sh", root, shared]
