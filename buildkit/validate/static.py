"""Checks of an artifact's files, which any recipe can use and which need no GPU."""

import re
from collections.abc import Iterator
from pathlib import Path

from buildkit.artifact import contents, layout
from buildkit.validate.model import Check, Checker, Subject, failed, needs_no_gpu, passed, skipped

_SHOWN = 5
# hipBLAS opens rocSOLVER for these, and only when one is called.
_SOLVER_CALL = re.compile(r"hipblas[SDCZ](getrf|getrs|getri|geqrf|gels)")
_NO_ROCM = re.compile(r"lib(amdhip64|rocblas|hipblas)\.so[.\d]*(: cannot open| => not found)")
_LOADED = re.compile(r"^\s+(\S+) => (.+) \(0x", re.MULTILINE)


def files_intact(subject: Subject) -> Check:
    listed = subject.manifest.files
    if damage := contents.differences(subject.folder, listed):
        return failed("files", f"{_some(damage)}. Copy or build the artifact again.")
    return passed("files", f"Each file matches the manifest ({len(listed):,} in all).")


def code_objects(pattern: str) -> Checker:
    """Each bundle of GPU code in the files that match must be for exactly the targets."""

    @needs_no_gpu
    def check(subject: Subject) -> Iterator[Check]:
        yield code_objects_in(sorted(subject.folder.glob(pattern)), subject.manifest.targets)

    return check


def code_objects_in(libraries: list[Path], targets: list[str]) -> Check:
    from buildkit.binaries import kernels, offload

    name = "code-objects"
    for library in libraries:
        for found in offload.bundle_targets(library) or [set()]:
            if found != set(targets):
                has = ", ".join(sorted(found)) or "no GPU"
                return failed(name, f"{library.name} has code for {has}, not {', '.join(targets)}.")
    count = sum(1 for library in libraries for _ in kernels.kernels(library))
    if not count:
        return failed(name, "The artifact has no GPU kernels.")
    return passed(name, f"{count:,} kernels, for {', '.join(targets)} and nothing else.")


def lacks_runtime(subject: Subject) -> bool:
    """Whether the artifact relies on an installed ROCm, and the machine has none that fits."""
    return not _is_bundled(subject) and any(map(_NO_ROCM.search, _unresolved(subject)))


@needs_no_gpu
def libraries(subject: Subject) -> Iterator[Check]:
    """The real loader must find every library and symbol version, and only in the artifact."""
    problems = _unresolved(subject) + _opened_later(subject)
    if not problems:
        where = "inside the artifact" if _is_bundled(subject) else "with the installed ROCm"
        yield passed("libraries", f"Every library resolves {where}, those opened at run time too.")
    elif lacks_runtime(subject):
        yield skipped("libraries", "Built with --runtime system, and no ROCm here fits it.")
    else:
        yield failed("libraries", f"{_some(problems)}.")


def _is_bundled(subject: Subject) -> bool:
    return any(name.startswith(f"{layout.RUNTIME}/") for name in subject.manifest.files)


def _unresolved(subject: Subject) -> list[str]:
    """Have the loader list what a program loads, with all the artifact's libraries preloaded."""
    names = subject.manifest.files
    top = subject.runner.place(subject.folder)
    own = [n for n in names if re.fullmatch(r"(bin|lib|runtime/lib)/lib[^/]+\.so[.\d]*", n)]
    programs = [
        Path(n).name for n in names if n.startswith(f"{layout.LAUNCHERS}/") and n not in own
    ]
    # The loader splits this list at spaces, so it must not hold the artifact's own path.
    preload = " ".join(f"$ORIGIN/../{name}" for name in own)
    problems = set()
    for program in programs:
        result = subject.run(program, env={"BUILDKIT_LIST_LIBRARIES": preload})
        problems |= {line.strip() for line in result.stderr.splitlines()}
        if not result.ok and not result.stderr:
            problems.add(f"{program} does not start")
        for name, path in _LOADED.findall(result.stdout):
            inside = Path(path).is_relative_to(top) or name.startswith(("/", "$ORIGIN"))
            if _is_bundled(subject) and not inside and name not in layout.GLIBC_LIBRARIES:
                problems.add(f"{name} comes from this host ({path}), not from the artifact")
    return sorted(problems)


def _opened_later(subject: Subject) -> list[str]:
    from buildkit.binaries import elf

    if not _is_bundled(subject):
        return []
    runtime = subject.folder / layout.RUNTIME_LIBRARIES
    wanted = {"libamd_comgr": "HIP"}
    own = (*subject.folder.glob("bin/*.so"), *subject.folder.glob("lib/*.so"))
    if any(_SOLVER_CALL.match(name) for path in own for name in elf.undefined_symbols(path)):
        wanted["librocsolver"] = "hipBLAS"
    problems = [
        f"{opener} opens {name} at run time, and the runtime lacks it"
        for name, opener in wanted.items()
        if not any(runtime.glob(f"{name}.so*"))
    ]
    tensile = [name for name in subject.manifest.files if name.startswith(layout.RUNTIME_TENSILE)]
    for processor in {target.partition(":")[0] for target in subject.manifest.targets}:
        if not any(processor in name for name in tensile):
            problems.append(f"rocBLAS has no Tensile files for {processor}")
    return problems


def _some(problems: list[str]) -> str:
    more = f", and {len(problems) - _SHOWN} more" if len(problems) > _SHOWN else ""
    return "; ".join(problems[:_SHOWN]) + more
