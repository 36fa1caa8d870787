"""The ways in which a llama.cpp build saves time. `--plain` takes none of them."""

from dataclasses import replace

from buildkit.plan import Component
from buildkit.recipe import Context
from buildkit.sources import patches
from buildkit.steps.batched_cmake import BatchedBuild
from buildkit.steps.batches import Rule
from buildkit.steps.cmake import CMakeBuild
from buildkit.steps.proven import Premise, ProvenPatches

from .. import ggml

_GPU = "ggml/src/ggml-cuda"
_INSTANCES = f"{_GPU}/template-instances"

# The proofs are in the header of the patch that is labelled `pruning`.
DISPATCH_CODE = Premise(
    folders=(_GPU, "ggml/src/ggml-hip"),
    words=r"fattn|flash_attn|mul_mat|\bmm[qf]|_mm[qfv]",
    digest="81631d099e10fecf9a2c09009443ec0b3e510c11907ff809348c9ad9b957774c",
)
_PROVEN_TARGETS = {"gfx906", "gfx908"}
_DEVICE_OPTIONS = ("CMAKE_HIP_", "GGML_HIP_", "GGML_CUDA_")
_OPTIONS_OUTSIDE_THE_PROOFS = {
    "GGML_CUDA_FA_ALL_QUANTS",
    "GGML_CUDA_FA_QUANTS",
    "GGML_CUDA_NO_PEER_COPY",
    "GGML_HIP_GRAPHS",
    "GGML_HIP_NO_VMM",
    "GGML_HIP_RCCL",
}

_LIST_MAKERS = Premise(
    folders=("common", "tests"),
    words=r"make_test_cases_eval|common_params_context ctx_arg\(params\)",
    digest="a41c8a6791fa3c6a9c3ef6d717a4eb05b7907e5b0cf10379fb5f28627474287b",
)

_HIP_RULES = (
    Rule("large", rf"{_GPU}/(binbcast|ggml-cuda|mmvf|mmvq)\.cu", 0),
    # Where two files of a batch share the function that reports a missing kernel, its callers
    # take one more register on gfx906.
    Rule("stubs", rf"{_GPU}/(conv2d|conv3d|lightning-indexer|quantize)\.cu", 0),
    Rule("ops", rf"{_GPU}/[^/]+", 8),
    Rule("fattn-mma", rf"{_INSTANCES}/fattn-mma-.*", 8),
    Rule("fattn-tile", rf"{_INSTANCES}/fattn-tile-.*", 5),
    Rule("mmf", rf"{_INSTANCES}/mmf-.*", 2),
    Rule("mmq", rf"{_INSTANCES}/mmq-.*", 7),
)
_SLOW_HIP_FILES = (
    (rf"{_GPU}/mmvq\.cu", 45),
    (rf"{_GPU}/(binbcast|mmvf)\.cu", 15),
    (rf"{_INSTANCES}/fattn-(mma|vec)-.*", 15),
    (rf"{_INSTANCES}/(fattn-tile|mmq)-.*", 8),
    (rf"{_INSTANCES}/mmf-.*", 4),
    (rf"{_GPU}/.*", 2),
)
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


def for_hip(context: Context, build: CMakeBuild) -> CMakeBuild:
    if context.request.plain:
        return build
    pruned = replace(build, overlays=(*build.overlays, *_pruning(context, build)))
    return BatchedBuild(
        **vars(pruned),
        rules=_HIP_RULES,
        slow_files=_SLOW_HIP_FILES,
        unguarded_headers=ggml.UNGUARDED_HEADERS,
    )


def for_host(context: Context, build: CMakeBuild) -> CMakeBuild:
    if context.request.plain:
        return build
    if found := patches.builtin("llama", context.source.version, (), label="cold-code"):
        step = ProvenPatches(build.tree, build.subfolder, _LIST_MAKERS, found)
        build = replace(build, overlays=(*build.overlays, Component("cold-code", step)))
    return BatchedBuild(**vars(build), rules=_HOST_RULES)


def _pruning(context: Context, build: CMakeBuild) -> tuple[Component, ...]:
    processors = sorted({target.partition(":")[0] for target in build.targets})
    found = patches.builtin("llama", context.source.version, processors, label="pruning")
    device_options = {name for name in context.request.defines if name.startswith(_DEVICE_OPTIONS)}
    if not (
        found
        and _PROVEN_TARGETS.issuperset(processors)
        and _OPTIONS_OUTSIDE_THE_PROOFS.issuperset(device_options)
    ):
        return ()
    # In a header and not in flags, so that the files that do not read it compile as with --plain.
    header = "".join(f"#define BUILDKIT_{processor.upper()}\n" for processor in processors)
    step = ProvenPatches(
        build.tree,
        build.subfolder,
        DISPATCH_CODE,
        found,
        new_files={f"{_GPU}/launchable-targets.h": header},
        otherwise="Every kernel was compiled: this source changes the code that chooses kernels.",
    )
    return (Component("pruning", step),)
