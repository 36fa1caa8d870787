"""A place that cannot be written to is refused before the work, not after it."""

from pathlib import Path

import pytest

from buildkit.artifact import export
from buildkit.errors import InputError
from buildkit.toolchain import transfer

CHECKS = {
    "--out": export.check_folder,
    "--tar": lambda folder: export.check_tar(folder / "llama.tar"),
    "toolchain export": lambda folder: transfer.export("debian", folder / "debian.tar"),
}


@pytest.mark.parametrize("check", CHECKS.values(), ids=CHECKS)
@pytest.mark.parametrize(
    ("folder", "culprit"),
    [
        ("/proc/new/folder", "/proc"),  # closed to root as well
        ("file", "file"),
        ("file/folder", "file"),
        ("unmounted/folder", "unmounted"),
    ],
)
def test_it_is_refused(check, folder, culprit):
    Path("file").write_text("")
    Path("unmounted").symlink_to("nowhere")
    with pytest.raises(InputError, match=rf"Cannot write in \S*{culprit}: "):
        check(Path(folder))


@pytest.mark.parametrize("flag", ["--out", "--tar"])
def test_checking_a_new_place_leaves_nothing_there(flag, tmp_path):
    CHECKS[flag](tmp_path / "new/folder")
    assert list(tmp_path.iterdir()) == []
