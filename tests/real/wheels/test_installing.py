"""From the served index to generated text, on systems that have no ROCm. No GPU takes part."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import requests
import uv

from buildkit.support import files, process
from buildkit.wheels.install import host_glibc, install_command
from tests.support import COMMAND, buildkit, debian13
from tests.support.indexes import served

PUBLIC = ["diskcache", "jinja2", "numpy", "typing-extensions"]
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
GENERATE = f"""
import numpy  # brings in the host's C++ library, as most scripts will have
import llama_cpp, llama_cpp._ggml
import curses, json, os, ssl
model = llama_cpp.Llama("model.gguf", n_gpu_layers=-1, n_threads=1, n_threads_batch=1)
reply = model.create_chat_completion({QUESTION}, max_tokens=10, temperature=0)
by_name = llama_cpp._ggml.libggml.ggml_backend_reg_by_name
print(json.dumps({{
    "text": reply["choices"][0]["message"]["content"],
    "registered": bool(by_name(b"ROCm")),
    "mapped": open("/proc/self/maps").read(),
    "tensile": os.listdir(os.environ["ROCBLAS_TENSILE_LIBPATH"]),
}}))
"""


@pytest.fixture
def index(llama_build, shared_home, folder):
    buildkit("index", "build", folder.parent / "index", env={"BUILDKIT_HOME": shared_home})
    with served(folder.parent / "index") as url:
        yield f"{url}gfx908/simple/"


@pytest.fixture
def folder(tmp_path, smollm):
    """Holds the model, and soon gigabytes."""
    files.link_or_copy(smollm, tmp_path / "a box/model.gguf")
    yield tmp_path / "a box"
    shutil.rmtree(tmp_path)


@pytest.fixture
def pins(llama_build):
    command = install_command([Path(wheel) for wheel in llama_build["wheels"]])
    return [word for word in command if "==" in word]


def run(*command, cwd, ok=True, **env):
    result = process.run(command, cwd=cwd, env=os.environ | env, timeout=600)
    assert result.ok == ok, result.tail(30)
    return result


def assert_generates_with_hip_loaded(python, folder):
    told = json.loads(run(*python, "-c", GENERATE, cwd=folder).stdout)
    assert "Paris" in told["text"]
    assert told["registered"]
    assert "/llama_cpp/lib/libggml-hip.so" in told["mapped"]
    for library in ("libamdhip64", "librocblas", "libamd_comgr"):
        assert f"/hip_buildkit_runtime_gfx908/lib/{library}.so" in told["mapped"]
    assert "/hip_buildkit_runtime_gfx908/lib/libssl" not in told["mapped"]
    assert any("gfx908" in name for name in told["tensile"])


def assert_server_answers(server, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", folder / "server.log"
    command = [*server, "-m", "model.gguf", "-c", "256", "-t", "1", "--port", str(port)]
    with log.open("wb") as output, process.started(command, cwd=folder, output=output) as child:
        deadline = time.monotonic() + 120
        while child.poll() is None and time.monotonic() < deadline:
            with suppress(requests.ConnectionError):
                if requests.get(f"{url}/health", timeout=10).ok:
                    break
            time.sleep(0.2)
        assert child.poll() is None, log.read_text()
        asked = {"messages": QUESTION, "max_tokens": 10, "temperature": 0}
        reply = requests.post(f"{url}/v1/chat/completions", json=asked, timeout=120).json()
        assert "Paris" in reply["choices"][0]["message"]["content"]
        assert "/bin/libggml-hip.so" in Path(f"/proc/{child.pid}/maps").read_text()


@pytest.mark.skipif(os.geteuid() != 0, reason="chroot needs root")
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_on_debian_13(installer, index, pins, folder, shared_home):
    root = debian13.root(shared_home)
    assert not [*root.glob("opt/*"), *root.glob("usr/lib/*/lib*hip*")]
    inside = debian13.inside(root, folder)
    shutil.copytree(debian13.wheels_for(shared_home, "3.13", PUBLIC), folder / "public")
    if installer == "pip":
        run(*inside, "python3", "-m", "venv", "env", cwd=folder)
        install = ["env/bin/pip", "install", "--no-cache-dir", "--no-compile"]
    else:
        shutil.copy(uv.find_uv_bin(), folder)
        run(*inside, "./uv", "venv", "env", cwd=folder)
        install = ["./uv", "pip", "install", "--python", "env"]
    # The runtime is not named: it has to come by the other wheels' pins.
    run(*inside, *install, "--index-url", index, "--find-links", "public", *pins[:2], cwd=folder)

    assert_generates_with_hip_loaded([*inside, "env/bin/python"], folder)
    assert_server_answers([*inside, "env", "PATH=/mnt/env/bin", "llama-server"], folder)


def test_on_this_host_through_buildkit_run(index, pins, llama_build, folder, ready_home):
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    python = [*COMMAND, "run", "--", "env/bin/python"]
    printed = install_command([Path(wheel) for wheel in llama_build["wheels"]])
    if too_old := host_glibc() < (2, 38):
        assert printed[:3] == ["buildkit", "run", "--"]
        plain_pip = ["env/bin/pip", "install", "--no-deps", "--index-url", index]
        assert "No matching" in run(*plain_pip, pins[-1], cwd=folder, ok=False).stderr
    install = ["-m", "pip", "install", "--no-cache-dir", "--no-compile"]
    run(*python, *install, "--extra-index-url", index, *pins, cwd=folder)
    as_printed = printed[printed.index("python") + 1 :]
    assert "Requirement already" in run(*python, *as_printed, cwd=folder).stdout

    assert_generates_with_hip_loaded(python, folder)
    assert_server_answers(["env/bin/llama-server"], folder)
    if too_old:
        refusal = run("env/bin/python", "-c", "import llama_cpp", cwd=folder, ok=False)
        assert "buildkit run -- python" in refusal.stderr
    assert_bindings_find_an_installed_rocm(python, folder)


def assert_bindings_find_an_installed_rocm(python, folder):
    """The settings are made those of `--runtime system`, and the runtime's folder is the ROCm."""
    (settings,) = folder.glob("env/lib/*/site-packages/llama_cpp/_buildkit.json")
    files.write_json(settings, json.loads(settings.read_bytes()) | {"runtime": None})
    rocm = settings.parents[1] / "hip_buildkit_runtime_gfx908"
    (folder / "system").mkdir()
    for library in (rocm / "lib").glob("*.so*"):
        if not library.name.startswith(("libamdhip64", "librocblas", "libhipblas")):
            (folder / "system" / library.name).symlink_to(library)
    command = [*python, "-c", "import llama_cpp"]
    host = {"cwd": folder, "LD_LIBRARY_PATH": str(folder / "system")}
    assert "Set ROCM_PATH" in run(*command, ok=False, **host).stderr
    run(*command, ROCM_PATH=str(rocm), **host)
