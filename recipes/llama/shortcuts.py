"""The ways in which a llama.cpp build saves time. `--plain` takes none of them."""

from dataclasses import replace

from buildkit.gpu import targets as gpu_targets
from buildkit.plan import Component
from buildkit.recipe import Context
from buildkit.sources import patches
from buildkit.steps.batched_cmake import BatchedBuild
from buildkit.steps.cmake import CMakeBuild
from buildkit.steps.shortcuts.batches import Rule
from buildkit.steps.shortcuts.proven import Premise, Proof, ProvenPatches

from .. import ggml

_GPU = "ggml/src/ggml-cuda"

# Each family of kernels has its proof in the header of the patch with its label. All rest on what
# common.cuh says of the cards, and on the definitions that CMake passes.
_SHARED = r"#define GGML_CUDA_CC_OFFSET_AMD|add_compile_definitions"
KERNEL_FAMILIES = {
    label: Premise((_GPU, "ggml/src/ggml-hip"), f"{words}|{_SHARED}", digest)
    for label, words, digest in (
        (
            "attention",
            r"fattn|flash_attn",
            "1a38b97d77ea209afc8de6d7e5785b33ab21647e7ad9bcec75a5c53ad20c6d5f",
        ),
        (
            "mmf",
            r"mmf|mul_mat_f(\b|_)",
            "37422526e60bd173cc0099c63e72dde9aaed173f8ec95536159bad11fed3face",
        ),
        (
            "mmq",
            r"mmq|mul_mat_q",
            "480961227285eb445aa4c603c06be4a6a59f675270ab9d52ee152b7962a0ed69",
        ),
        (
            "mmvf",
            r"mmvf|mul_mat_vec_f",
            "74371eaa289ba23e7fb3ad894f6ae5b1522405ac60753a158ed6d55a115f3c77",
        ),
    )
}
_PROVEN_TARGETS = {"gfx906", "gfx908"}
_DEVICE_OPTIONS = ("CMAKE_HIP_", "GGML_HIP_", "GGML_CUDA_")
_HARMLESS_OPTIONS = {
    "GGML_CUDA_FA_ALL_QUANTS",
    "GGML_CUDA_FA_QUANTS",
    "GGML_CUDA_NO_PEER_COPY",
    "GGML_HIP_GRAPHS",
    "GGML_HIP_NO_VMM",
    "GGML_HIP_RCCL",
}

_HOST_RULES = (
    Rule("large", r"common/arg\.cpp|src/unicode-data\.cpp", 0),
    Rule("clashing", r"common/(chat|jinja/value)\.cpp", 0),
    Rule("parsers", r"common/parsers/.*", 2),
    Rule("jinja", r"common/jinja/.*", 1),
    Rule("chat", r"common/(chat|peg|json-schema)[^/]*", 2),
    Rule("rest", r"common/[^/]+", 3),
    Rule("memory", r"src/llama-(kv-cache|memory)[^/]*", 1),
    Rule("rest", r"src/[^/]+", 4),
    Rule("all", r"tools/server/[^/]+", 3),
    Rule("all", r"tools/(cli|mtmd)/[^/]+", 3),
)
# Those whose size says little, since most of their code is in a header or still to be generated.
_SLOW_HOST_FILES = (
    (r"common/json\.cpp|tools/mtmd/mtmd-helper\.cpp|.*/ui\.cpp", 20),
    (r".*/Unity/.*", 8),
)


def add_to(builds: ggml.Split) -> ggml.Split:
    context, hip, host = builds.context, builds.hip, builds.host
    if context.request.plain:
        return builds
    hip = replace(hip, overlays=(*hip.overlays, *_pruning(context, hip)))
    batched_host = BatchedBuild(**vars(host), rules=_HOST_RULES, slow_files=_SLOW_HOST_FILES)
    return replace(replace(builds, hip=hip).batched(), host=batched_host)


def notes(context: Context) -> list[str]:
    """Says which of the user's options cost the build its main shortcut."""
    options = _outside_the_proofs(context)
    if context.request.plain or not (options and _PROVEN_TARGETS.issuperset(_processors(context))):
        return []
    return [f"With {', '.join(options)}, every kernel is compiled, which takes longer."]


def _pruning(context: Context, build: CMakeBuild) -> tuple[Component, ...]:
    processors = _processors(context)
    if _outside_the_proofs(context) or not _PROVEN_TARGETS.issuperset(processors):
        return ()
    proofs = tuple(
        Proof(premise, _patches(context, label), f"{label} kernels")
        for label, premise in KERNEL_FAMILIES.items()
    )
    # In a header and not in flags, so that the files that do not read it compile as with --plain.
    header = "".join(f"#define BUILDKIT_{processor.upper()}\n" for processor in processors)
    step = ProvenPatches(
        build.tree,
        build.subfolder,
        proofs,
        support=_patches(context, "pruning"),
        new_files={f"{_GPU}/launchable-targets.h": header},
    )
    return (Component("pruning", step, "the list of kernels that your cards use"),)


def _outside_the_proofs(context: Context) -> list[str]:
    device_options = {name for name in context.request.defines if name.startswith(_DEVICE_OPTIONS)}
    return sorted(device_options - _HARMLESS_OPTIONS)


def _processors(context: Context) -> list[str]:
    return sorted(set(map(gpu_targets.base, context.targets)))


def _patches(context: Context, label: str) -> tuple[patches.Patch, ...]:
    return patches.builtin("llama", context.source.version, _PROVEN_TARGETS, label=label)
