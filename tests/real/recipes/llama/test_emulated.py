"""The real build on virtual cards, through the commands that users type."""

import io
import json
import re
import shutil
import struct
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from buildkit.artifact import contents, layout, manifest
from buildkit.support import files
from buildkit.validate import history, verdicts
from tests.support import COMMAND, buildkit, buildkit_json, virtual

PROMPT = "The capital of France is"
COMPLETE = f"""
import sys, llama_cpp
model = llama_cpp.Llama(sys.argv[1], n_gpu_layers=int(sys.argv[2]), n_ctx=256, n_threads=1)
print(model({PROMPT!r}, max_tokens=3, temperature=0)["choices"][0]["text"])
"""
ALL_LAYERS_OFFLOADED = re.compile(r"ROCm0 model buffer size = +1\d\d\.\d+ MiB")


@pytest.fixture(autouse=True)
def virtual_card(ready_home):
    virtual.stock(ready_home)


@pytest.fixture
def target(llama_build):
    return llama_build["targets"][0]


@pytest.fixture
def copy(llama_build, tmp_path):
    """Its files are links to the store's: replace them, and never write into them."""
    yield Path(shutil.copytree(llama_build["path"], tmp_path / "copy", copy_function=_link))
    files.remove(tmp_path / "copy")


def _link(source, destination):
    files.link_or_copy(Path(source), Path(destination))


def emulated_failure(folder):
    """Of a build that was made this way, so that its files match their manifest."""
    described = manifest.read(folder)
    (folder / manifest.FILE_NAME).unlink()
    replace(described, files=contents.describe(folder)).write(folder)
    found = buildkit_json("validate", folder, "--emulate", status=7)
    assert (found["verdict"], found["emulated"]) == ("failed", "failed")
    assert found["checks"][0]["status"] == "passed"
    (check,) = (check for check in found["emulated_checks"] if check["status"] == "failed")
    return check["name"].partition("/")[2], check["detail"]


def test_a_build_ends_with_the_short_form_passed(llama_build, target):
    found = llama_build["validation"]
    assert (found["verdict"], found["emulated"]) == ("not-run-on-gpu", "passed")
    names = {check["name"] for check in found["emulated_checks"] if check["status"] == "passed"}
    assert names >= {f"{target}/{name}" for name in ("devices", "backend-ops", "agreement")}


def test_validate_on_virtual_cards_passes_and_proves_nothing(llama_build, target):
    inner = (*COMMAND, "validate", llama_build["path"], "--require-gpu", "--json")
    output = buildkit("run", "--emulate", target, "--", *inner, status=7).stdout
    found = json.loads(output)
    assert [c["name"] for c in found["checks"] if c["status"] == "failed"] == ["require-gpu"]
    assert {c["status"] for c in found["emulated_checks"]} == {"passed"}
    key = llama_build["key"]
    assert (verdicts.of(key), verdicts.emulated(key)) == ("not-run-on-gpu", "passed")
    assert history.speeds() == []


def test_a_kernel_made_wrong_fails(copy):
    # v_rsq_f32 becomes v_rcp_f32 in the kernels that normalise, as if sqrt had been forgotten.
    library = copy / "bin/libggml-hip.so"
    content, changed = bytearray(library.read_bytes()), 0
    for start, end in kernel_code(content, "l2_norm_f32"):
        for place in range(start, end, 4):
            (word,) = struct.unpack_from("<I", content, place)
            if word & 0xFE01FE00 == 0x7E000000 | 0x24 << 9:
                struct.pack_into("<I", content, place, word & ~0x1FE00 | 0x22 << 9)
                changed += 1
    assert changed
    library.unlink()
    library.write_bytes(content)
    name, detail = emulated_failure(copy)
    assert (name, "cases wrong, such as:\nL2_NORM(" in detail) == ("backend-ops", True)


def kernel_code(content, name):
    """Where the kernels with this in their names lie in a library whose bundles are plain."""
    for found in re.finditer(rb"\x7fELF\x02\x01\x01\x40", content):  # 0x40: for AMD's HSA
        size = sum(struct.unpack_from("<Q", content, found.start() + 0x28)) + 64 * 64
        image = bytes(content[found.start() : found.start() + size])
        if name.encode() not in image:
            continue
        code = ELFFile(io.BytesIO(image))
        text = code.get_section_by_name(".text")
        for symbol in code.get_section_by_name(".dynsym").iter_symbols():
            if name in symbol.name and symbol["st_info"]["type"] == "STT_FUNC":
                start = found.start() + text["sh_offset"] + symbol["st_value"] - text["sh_addr"]
                yield start, start + symbol["st_size"]


def test_a_missing_file_of_rocblas_kernels_fails(copy):
    tensile = copy / layout.RUNTIME_TENSILE
    (needed,) = tensile.glob("TensileLibrary_Type_SS_Contraction_l_Alik_Bljk_Cijk_Dijk_gfx???.co")
    needed.unlink()
    name, detail = emulated_failure(copy)
    assert name == "backend-ops"
    assert "hipblasSgemm" in Path(detail.rpartition("Full log: ")[2]).read_text()


def test_a_missing_comgr_fails(copy):
    for library in (copy / layout.RUNTIME_LIBRARIES).glob("libamd_comgr.so*"):
        library.unlink()
    name, detail = emulated_failure(copy)
    assert name == "devices", detail


def test_a_real_model_gives_the_cpus_text_from_the_folder(llama_build, target, smollm):
    program = Path(llama_build["path"]) / "bin/llama-completion"
    flags = ("-m", smollm, "-p", PROMPT, "-n", 3, "-c", 256, "--temp", 0, "-t", 1, "-no-cnv", "-v")
    on_cpu = buildkit("run", "--", program, *flags, "--no-warmup", "-dev", "none")
    on_card = buildkit("run", "--emulate", target, "--", program, *flags, "--no-warmup", "-ngl", 99)
    assert ALL_LAYERS_OFFLOADED.search(on_card.stderr)
    assert on_card.stdout == on_cpu.stdout
    assert "Paris" in on_card.stdout


def test_a_real_model_gives_the_cpus_text_from_the_wheels(llama_build, target, smollm, home):
    environment = home / "venv"
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    python = environment / "bin/python"
    pip = llama_build["install"][llama_build["install"].index("-m") :]
    buildkit("run", "--", python, *pip, "--no-compile")
    on_cpu = buildkit("run", "--", python, "-c", COMPLETE, smollm, 0)
    on_card = buildkit("run", "--emulate", target, "--", python, "-c", COMPLETE, smollm, -1)
    assert ALL_LAYERS_OFFLOADED.search(on_card.stderr)
    assert on_card.stdout == on_cpu.stdout
    assert "Paris" in on_card.stdout
