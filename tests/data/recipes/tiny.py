"""tests/data/tiny, built and checked as llama.cpp is, but in seconds."""

from buildkit.plan import Component
from buildkit.recipe import RUNTIME_OPTION, Option, Recipe
from buildkit.sources.model import Upstream
from buildkit.steps.cmake import CMakeBuild
from buildkit.validate import static


def plan(context):
    toolchain = context.toolchain()
    step = CMakeBuild(
        context.tree(),
        toolchain,
        context.request.defines,
        goals=("tiny",),
        outputs=(("bin/*.so", "lib"), ("bin/*", "libexec")),
        targets=context.targets,
        must_use=context.must_use,
    )
    parts = [Component("programs", step)]
    if context.options["runtime"] == "bundled":
        parts.append(context.runtime(toolchain))
    artifact = context.artifact(toolchain, parts, programs=True, options=("runtime",))
    return context.plan(toolchain, artifact)


RECIPE = Recipe(
    name="tiny",
    summary="Two kernels and a program",
    upstream=Upstream(),
    plan=plan,
    checks=(static.code_objects("lib/libtiny-hip.so"), static.libraries),
    # The runtime is 1.5 GB, so a test has to ask for it.
    options={"runtime": Option(RUNTIME_OPTION.help, "system", RUNTIME_OPTION.choices)},
)
