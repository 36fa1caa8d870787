"""llama.cpp with the HIP back end."""

from dataclasses import replace

from buildkit.plan import Component, Plan
from buildkit.recipe import RUNTIME_OPTION, Context, Recipe
from buildkit.request import is_on
from buildkit.sources.model import Upstream
from buildkit.steps.cmake import CMakeBuild

from .. import ggml
from . import packing, shortcuts
from .checks import ladder
from .web_ui import WebUi, find_node

UPSTREAM = Upstream(
    sdist="llama-cpp-python",
    sdist_refs=r"0\.3\.\d+",
    git_url="https://github.com/ggml-org/llama.cpp",
    default_ref="0.3.38",
    pins={
        "0.3.36": "832db0699007f1be95a7e41ef12e88926b02ba836461e36a36372db2760c1a2e",
        "0.3.38": "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f",
    },
)
VENDORED = "vendor/llama.cpp"

OPTIONS = {
    "GGML_RPC": "ON",
    "LLAMA_BUILD_EXAMPLES": "OFF",
    "LLAMA_BUILD_TESTS": "ON",  # for test-backend-ops; only named goals are built
    "LLAMA_BUILD_UI": "OFF",  # the UI is a component of its own
    "LLAMA_USE_PREBUILT_UI": "OFF",
}
PROGRAMS = ("llama-bench",)
# Forks and older versions lack some of these.
MORE_PROGRAMS = (
    ("llama-server",),
    ("llama-cli",),
    ("llama-completion",),
    ("llama-quantize",),
    ("llama-perplexity",),
    ("llama-imatrix",),
    ("llama-gguf-split",),
    ("llama-mtmd-cli",),
    ("ggml-rpc-server", "rpc-server"),
    ("test-backend-ops",),
)


def plan(context: Context) -> Plan:
    source, defines = context.source, context.request.defines
    has_bindings = source.kind == "sdist" or source.has(f"{VENDORED}/CMakeLists.txt")
    subfolder = VENDORED if has_bindings else ""
    options = ggml.options(OPTIONS, defines)
    https = is_on(options.get("LLAMA_OPENSSL", "ON"))
    toolchain = context.toolchain(hip_at_least="6.3")
    tree = context.tree(subfolder, for_host=True)

    # This one is configured first and with every option, so it is where an unused one shows.
    hip = CMakeBuild(
        context.tree(subfolder),
        toolchain,
        options | {"GGML_HIP": "ON"} | _requiring_openssl(https),
        goals=("ggml-hip",),
        outputs=(("bin/libggml-hip.so", "bin"),),
        targets=context.targets,
        subfolder=subfolder,
        must_use=context.must_use,
    )
    cpu_options, cpu_goals = ggml.cpu_backends(context.options["cpu"])
    cpu = CMakeBuild(
        tree,
        toolchain,
        ggml.for_host(options) | cpu_options,
        goals=cpu_goals,
        outputs=(("bin/libggml-cpu*.so", "bin"),),
        subfolder=subfolder,
    )
    host = replace(
        cpu,
        options={"LLAMA_BUILD_COMMIT": source.digest[:9]} | ggml.for_host(options),
        goals=PROGRAMS,
        optional_goals=MORE_PROGRAMS,
        outputs=(*ggml.BACKENDS_IN_BIN, ("bin/*.so", "lib"), ("bin/*", "libexec")),
        overlays=(_web_ui(tree, subfolder),),
    )
    parts = [
        Component("hip", shortcuts.for_hip(context, hip)),
        Component("cpu", cpu),
        Component("host", shortcuts.for_host(context, host)),
        context.licences(tree),
    ]
    runtime = None
    if context.options["runtime"] == "bundled":
        wanted = {"libssl.so.3": https, "librccl.so": is_on(options.get("GGML_HIP_RCCL", "OFF"))}
        runtime = context.runtime(toolchain, [name for name in wanted if wanted[name]])
        parts.append(runtime)
    artifact = context.artifact(toolchain, parts, programs=True, options=("cpu", "runtime"))
    if not context.request.wheels:
        return context.plan(toolchain, artifact)
    wheels, notes = packing.plan(context, toolchain, artifact, runtime, has_bindings)
    return context.plan(toolchain, artifact, wheels, notes)


def _requiring_openssl(https: bool) -> dict[str, str]:
    """Without OpenSSL, llama.cpp would quietly build programs that cannot download a model."""
    return {"CMAKE_REQUIRE_FIND_PACKAGE_OpenSSL": "ON"} if https else {}


def _web_ui(tree: Component, subfolder: str) -> Component:
    top = subfolder or "."
    step = WebUi(
        tree,
        apps=((f"{top}/ui", "apps/chat"), (f"{top}/tools/ui", ".")),
        node=find_node(at_least=(22, 17)),
        archive_url="https://huggingface.co/buckets/ggml-org/llama-ui/resolve/latest/dist.tar.gz",
        advice="With Node 22.17 or later on PATH, the matching UI is built from the source.",
    )
    return Component("web-ui", step)


RECIPE = Recipe(
    name="llama",
    summary="llama.cpp's programs and Python bindings",
    upstream=UPSTREAM,
    plan=plan,
    checks=ladder.CHECKS,
    options={"cpu": ggml.CPU_OPTION, "runtime": RUNTIME_OPTION, "slim": packing.SLIM_OPTION},
)
