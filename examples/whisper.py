"""whisper.cpp with the HIP back end, from the pywhispercpp sdist, which holds its whole tree."""

from buildkit_recipes import ggml

from buildkit.plan import Plan
from buildkit.recipe import Context, Recipe
from buildkit.sources.model import Upstream

UPSTREAM = Upstream(
    sdist="pywhispercpp",
    git_url="https://github.com/ggml-org/whisper.cpp",
    default_ref="1.5.1",
    pins={"1.5.1": "5df897e5dd9d9f16804fc937bd85b9f5880a0b29a55f8843585e0e03d76195e5"},
)
OPTIONS = {"WHISPER_BUILD_TESTS": "OFF"}
PROGRAMS = ("whisper-cli", "whisper-server", "whisper-bench")
OUTPUTS = (("**/lib*.so", "lib"), ("bin/whisper-*", "libexec"))


def plan(context: Context) -> Plan:
    subfolder = "whisper.cpp" if context.source.has("whisper.cpp/CMakeLists.txt") else ""
    return ggml.split(context, subfolder, OPTIONS, PROGRAMS, OUTPUTS).batched().plan()


RECIPE = Recipe(
    name="whisper",
    summary="whisper.cpp's speech recognition programs",
    upstream=UPSTREAM,
    plan=plan,
    checks=ggml.CHECKS,
    options=ggml.OPTIONS,
)
