import os
import shutil
from pathlib import Path

import pytest
import zstandard

from buildkit.binaries.inspect import inspect
from buildkit.errors import InputError
from tests.support import bundles


def write(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bundles.plain({target: b"code"}))


@pytest.fixture
def artifact(tmp_path):
    folder = tmp_path / "my build"
    write(folder / "bin/libggml-hip.so.0", "gfx906:xnack-")
    write(folder / "runtime/lib/librocblas.so", "gfx1030")
    (folder / "bin/libggml-hip.so").symlink_to("libggml-hip.so.0")
    (folder / "bin/dangling").symlink_to("nowhere")
    (folder / "manifest.json").write_text("{}")
    return folder


def packed(folder, kind):
    if kind == "zstd":
        tar = packed(folder, "tar")
        tar.write_bytes(zstandard.compress(tar.read_bytes()))
        return tar
    return Path(shutil.make_archive(folder.parent / "packed", kind, folder.parent, folder.name))


@pytest.mark.parametrize("kind", [None, "zip", "tar", "gztar", "xztar", "zstd"])
def test_the_runtime_is_listed_apart(artifact, kind):
    report = inspect(packed(artifact, kind) if kind else artifact)
    assert (report.targets, report.runtime_targets) == (["gfx906"], ["gfx1030"])


def test_wheels_in_a_folder_are_opened(tmp_path):
    (tmp_path / "wheels").mkdir()
    for project, target in (("bitsandbytes", "gfx906"), ("hip_buildkit_runtime_gfx908", "gfx908")):
        write(tmp_path / project / "lib.so", target)
        packed(tmp_path / project, "zip").rename(tmp_path / f"wheels/{project}-1-py3-none-any.whl")
    report = inspect(tmp_path / "wheels")
    assert (report.targets, report.runtime_targets) == (["gfx906"], ["gfx908"])


def test_a_runtime_folder_of_another_project_is_its_own_code(artifact):
    (artifact / "manifest.json").unlink()
    os.mkfifo(artifact / "pipe")
    report = inspect(artifact)
    assert (report.targets, report.runtime_targets) == (["gfx1030", "gfx906"], [])
    assert len(report.files) == 2


def test_a_runtime_wheel_has_no_code_of_its_own(tmp_path):
    write(tmp_path / "files/librocblas.so", "gfx908")
    wheel = packed(tmp_path / "files", "zip").rename(tmp_path / "hip_buildkit_runtime-1.whl")
    assert (inspect(wheel).targets, inspect(wheel).runtime_targets) == ([], ["gfx908"])


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar", "zstd"])
def test_an_archive_cut_short_is_an_error(artifact, kind):
    archive = packed(artifact, kind)
    whole = archive.read_bytes()
    for size in (len(whole) // 3, 1536 if kind == "tar" else 20):
        archive.write_bytes(whole[:size])
        with pytest.raises(InputError, match="is damaged"):
            inspect(archive)


def test_wrong_paths(artifact):
    with pytest.raises(InputError, match="No such file"):
        inspect(artifact / "missing")
    with pytest.raises(InputError, match="is not a Linux library"):
        inspect(artifact / "manifest.json")
