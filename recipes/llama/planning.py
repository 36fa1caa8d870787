"""The components of a llama.cpp build."""

from dataclasses import replace

from buildkit.plan import Plan
from buildkit.recipe import Context
from buildkit.request import is_on

from .. import ggml
from . import packing, shortcuts, web_ui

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
    ("llama-batched-bench",),
    ("llama-fit-params",),
    ("llama-app",),  # the program is called `llama`
    ("ggml-rpc-server", "rpc-server"),
    ("test-backend-ops",),
)
_OUTPUTS = (*ggml.BACKENDS_IN_BIN, ("bin/*.so", "lib"), ("bin/*", "libexec"))


def plan(context: Context) -> Plan:
    source = context.source
    has_bindings = source.kind == "sdist" or source.has(f"{VENDORED}/CMakeLists.txt")
    builds = ggml.split(context, VENDORED if has_bindings else "", OPTIONS, PROGRAMS, _OUTPUTS)
    hip, host, toolchain = builds.hip, builds.host, builds.hip.toolchain
    https = is_on(hip.options.get("LLAMA_OPENSSL", "ON"))
    hip = replace(hip, options={**hip.options, **_requiring_openssl(https)})
    host = replace(
        host,
        options={"LLAMA_BUILD_COMMIT": source.digest[:9], **host.options},
        optional_goals=MORE_PROGRAMS,
        overlays=(web_ui.component(host.tree, host.subfolder),),
    )
    hip, host = shortcuts.for_hip(context, hip), shortcuts.for_host(context, host)
    builds = replace(builds, hip=hip, host=host)
    wanted = {"libssl.so.3": https, "librccl.so": is_on(hip.options.get("GGML_HIP_RCCL", "OFF"))}
    runtime = builds.runtime(name for name in wanted if wanted[name])
    artifact = builds.artifact(runtime)
    if not context.request.wheels:
        return context.plan(toolchain, artifact)
    wheels, notes = packing.plan(context, toolchain, artifact, runtime, has_bindings)
    return context.plan(toolchain, artifact, wheels, notes)


def _requiring_openssl(https: bool) -> dict[str, str]:
    """Without OpenSSL, llama.cpp would quietly build programs that cannot download a model."""
    return {"CMAKE_REQUIRE_FIND_PACKAGE_OpenSSL": "ON"} if https else {}
