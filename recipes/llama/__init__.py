"""llama.cpp with the HIP back end."""

from buildkit.recipe import Recipe
from buildkit.sources.model import Upstream

from .. import ggml
from . import packing, planning
from .benchmark import LlamaBench
from .checks import emulated, ladder
from .image import IMAGE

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

RECIPE = Recipe(
    name="llama",
    summary="llama.cpp's programs and Python bindings",
    upstream=UPSTREAM,
    plan=planning.plan,
    checks=ladder.CHECKS,
    options={**ggml.OPTIONS, "slim": packing.SLIM_OPTION},
    benchmark=LlamaBench,
    image=IMAGE,
    emulated=(emulated.checks,),
)
