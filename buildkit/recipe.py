"""What a recipe is. Recipes declare; the engine executes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from buildkit.errors import InputError, did_you_mean
from buildkit.plan import Component, Plan
from buildkit.request import Request
from buildkit.sources import patches
from buildkit.sources.model import Source, Upstream
from buildkit.steps.bundle import Bundle
from buildkit.steps.launcher import Launcher
from buildkit.steps.runtime import ROCM_LIBRARIES, Runtime
from buildkit.steps.tree import Licences, PatchedTree
from buildkit.toolchain.choose import choose
from buildkit.toolchain.model import Toolchain
from buildkit.validate.benchmark import Benchmark
from buildkit.validate.model import Checker


@dataclass(frozen=True)
class Option:
    help: str
    default: str = ""
    choices: tuple[str, ...] = ()
    """Empty for free text."""


RUNTIME_OPTION = Option(
    "Carry the ROCm runtime, or use the installed one.", "bundled", ("bundled", "system")
)
TORCH_OPTIONS = {
    "python": Option("The Python, or its venv, whose torch to fit."),
    "torch-rocm": Option("The ROCm version of another machine's torch."),
}
"""For `buildkit.torch.fit.find_fit`. A path is never to be recorded in an artifact."""


def parse_options(words: Iterable[str]) -> dict[str, str]:
    """A recipe's own options from `NAME=VALUE`. The last value of a name counts."""
    options = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (name.strip() and equals):
            raise InputError(
                f"{word!r} does not set an option.",
                "Write NAME=VALUE. `buildkit recipes` lists each recipe's options.",
            )
        options[name.strip().lower()] = value
    return options


@dataclass(frozen=True)
class Image:
    """How `stack docker` puts a build's server into a container."""

    program: str
    base: str
    dockerfile: Path
    """A Jinja template, which is given `base` and `targets`."""
    serving: Callable[[Path], tuple[Path, str, list[str]]]
    """For a model or a folder of them: what to mount, where, and the server's arguments."""
    listening: Callable[[str | None, int], list[str]]
    """The server's arguments for a port, and for an address other than the image's own."""


@dataclass(frozen=True)
class Recipe:
    name: str
    summary: str
    upstream: Upstream
    plan: Callable[["Context"], Plan]
    checks: tuple[Checker, ...] = ()
    options: Mapping[str, Option] = field(default_factory=dict)
    patches: Path | None = None
    """The folder of the recipe's own patches, if it does not ship with buildkit."""
    benchmark: type[Benchmark] | None = None
    image: Image | None = None

    def chosen_options(self, given: Mapping[str, str]) -> dict[str, str]:
        chosen = {name: option.default for name, option in self.options.items()}
        for name, value in given.items():
            if name not in self.options:
                advice = did_you_mean(name, self.options) if self.options else "Leave it out."
                raise InputError(f"{self.name} has no option {name!r}.", advice)
            choices = self.options[name].choices
            chosen[name] = value.strip().lower() if choices else value
            if choices and chosen[name] not in choices:
                raise InputError(f"{name} cannot be {value!r}.", did_you_mean(value, choices))
        return chosen


@dataclass(frozen=True)
class Context:
    """A request with its names looked up, and the components that most recipes want."""

    request: Request
    targets: tuple[str, ...]
    source: Source
    options: Mapping[str, str]
    user_patches: tuple[patches.Patch, ...]
    patch_folder: Path | None = None

    @property
    def must_use(self) -> tuple[str, ...]:
        """The CMake options that may not go unused."""
        return () if self.request.allow_unused else tuple(sorted(self.request.defines))

    def toolchain(self, hip_at_least: str | None = None, hip_major: int | None = None) -> Toolchain:
        wanted = self.request.toolchain
        return choose(wanted, self.targets, hip_at_least=hip_at_least, hip_major=hip_major)

    def tree(self, subfolder: str = "", *, for_host: bool = False) -> Component:
        """The patched source. `for_host` leaves out the patches for particular targets."""
        shelf = self.patch_folder or patches.shipped(self.request.recipe)
        ours = patches.fitting(shelf, self.source.version, () if for_host else self.targets)
        return Component("source", PatchedTree(self.source, (*ours, *self.user_patches), subfolder))

    def knowing(self, facts: Mapping[str, str]) -> "Context":
        """With what the recipe has worked out among its options, for `artifact` to record."""
        return replace(self, options={**self.options, **facts})

    def licences(self, tree: Component) -> Component:
        return Component("licences", Licences(tree, self.request.recipe))

    def runtime(self, toolchain: Toolchain, extra_libraries: Iterable[str] = ()) -> Component:
        processors = tuple(sorted({target.partition(":")[0] for target in self.targets}))
        libraries = (*ROCM_LIBRARIES, *extra_libraries)
        return Component("runtime", Runtime(toolchain, processors, libraries))

    def artifact(
        self,
        toolchain: Toolchain | None,
        parts: Iterable[Component],
        *,
        programs: bool = False,
        options: Iterable[str] = (),
    ) -> Component:
        """The parts in one folder. With `programs`, each in `libexec/` gets a launcher in `bin/`.

        `options` names those of the recipe's options that the manifest records.
        """
        launcher = Component("launcher", Launcher(toolchain)) if programs and toolchain else None
        recorded = {name: self.options[name] for name in options}
        name = self.request.recipe
        return Component(
            name,
            Bundle(name, self.source, self.targets, toolchain, recorded, tuple(parts), launcher),
        )

    def plan(
        self,
        toolchain: Toolchain | None,
        artifact: Component,
        wheels: Iterable[Component] = (),
        notes: Iterable[str] = (),
    ) -> Plan:
        name = self.request.recipe
        return Plan(
            name, self.targets, self.source, toolchain, artifact, tuple(wheels), tuple(notes)
        )
