"""The wheels of a llama.cpp build."""

from buildkit.plan import Component
from buildkit.recipe import Context, Option
from buildkit.toolchain.model import Toolchain

SLIM_OPTION = Option("Drop other targets' GPU code from the runtime wheel.", "no", ("no", "yes"))


def plan(
    context: Context,
    toolchain: Toolchain,
    artifact: Component,
    runtime: Component | None,
    has_bindings: bool,
) -> tuple[list[Component], list[str]]:
    """The wheels, and notes on those that this build cannot have."""
    return [], []
