"""Checks of a flash-attention wheel. Triton compiles at first use, so building proves nothing."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from buildkit.gpu import targets
from buildkit.toolchain.model import version_numbers
from buildkit.torch.environment import Environment
from buildkit.validate import probing, static
from buildkit.validate.model import Check, Subject, failed, skipped

GOOD_TRITON = "3.9.0"
"""It compiles the kernels for gfx906 and gfx908."""

_SCRIPT = Path(__file__).with_name("data") / "probe.py"
_KNOWN_TO_FAIL = {("gfx906", (3, 5))}


def files(subject: Subject) -> Iterator[Check]:
    from buildkit.wheels import archive

    if subject.manifest.options["backend"] == "ck":
        with tempfile.TemporaryDirectory() as folder:
            archive.unpack(probing.wheel_of(subject), Path(folder))
            yield static.code_objects_in(
                sorted(Path(folder).glob("*.so")), subject.manifest.targets
            )


def running(subject: Subject) -> Iterator[Check]:
    environment = probing.environment_of(subject)
    triton = (
        subject.options.get("triton")
        or (environment and environment.triton)
        or subject.manifest.options.get("triton")
        or GOOD_TRITON
    )
    if not environment:
        yield skipped("import", probing.NO_TORCH)
        yield from _known_failures(subject, triton)
        return
    lent = probing.lacking(environment, "einops", "numpy")
    if subject.manifest.options["backend"] == "ck":
        yield from probing.probe(subject, environment, _SCRIPT, ["import"], lent)
    else:
        if triton != environment.triton:
            lent.append(f"triton=={triton}")
        yield from _without_gpu(subject, environment, triton, lent)
    for arch in sorted({gpu.arch for gpu in subject.gpus}):
        if any(requirement.startswith("triton") for requirement in lent):
            yield skipped("attention", f"Only the environment's own Triton is run on {arch}.")
        else:
            yield from probing.probe(subject, environment, _SCRIPT, ["attention"], lent, arch)


def _without_gpu(
    subject: Subject, environment: Environment, triton: str, lent: list[str]
) -> Iterator[Check]:
    # Older interpreters turn an array into a number in a way that NumPy 2.4 refuses.
    numpy = environment.packages.get("numpy", "2.4")
    clash = version_numbers(triton) < version_numbers(GOOD_TRITON) and version_numbers(numpy) >= (
        2,
        4,
    )
    for_interpreter = [*(["numpy<2.4"] if clash else []), *lent]
    imported, *rest = probing.probe(
        subject, environment, _SCRIPT, ["import", "interpreter"], for_interpreter
    )
    yield imported
    if imported.status != "passed":
        yield from _known_failures(subject, triton)
        return
    yield from rest
    for arch in sorted({targets.base(target) for target in subject.manifest.targets}):
        card = targets.info(arch)
        described = f"{arch}:{card.wave_size}:{card.shared_memory}"
        names = ["compile", "shared-memory"]
        for check in probing.probe(subject, environment, _SCRIPT, names, lent, described):
            yield _with_advice(check, arch, triton)


def _known_failures(subject: Subject, triton: str) -> Iterator[Check]:
    """For when the compile cannot be tried."""
    for arch in sorted({targets.base(target) for target in subject.manifest.targets}):
        if (arch, version_numbers(triton)[:2]) in _KNOWN_TO_FAIL:
            yield _with_advice(
                failed("compile", "Not tried here, but known to fail."), arch, triton
            )


def _with_advice(check: Check, arch: str, triton: str) -> Check:
    if check.status != "failed" or version_numbers(triton) >= version_numbers(GOOD_TRITON):
        return check
    return failed(
        check.name,
        f"With Triton {triton} for {arch}: {check.detail}\n"
        f"Triton {GOOD_TRITON} works for gfx906 and gfx908: "
        f"`pip install --no-deps triton=={GOOD_TRITON}` leaves torch as it is.",
    )
