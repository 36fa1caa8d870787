"""`tune` on an NVIDIA card, from settings that are known to be slow."""

import shlex
from pathlib import Path

from buildkit.config.profiles import Profile
from buildkit.engine.naming import Named
from buildkit.features.tuning.target import Target
from buildkit.features.tuning.tune import tune
from buildkit.validate.benchmark import Workload
from recipes.llama.checks import models

from .nvidia import NvidiaRunner

_SLOW = Profile("llama", args=("-ub", "128", "-ctk", "q8_0", "-ctv", "q8_0"))
_WORKLOAD = Workload(prompt=2048, generate=64, depth=8192, repetitions=2)
_SECONDS = 180


def improves(build: Path) -> bool:
    """Whether it confirms a gain, measures the other KV cache, and finds no output wrong."""
    target = Target(Named(build), NvidiaRunner(), str(models.for_speed()), _SLOW)
    tuned = tune(target, _WORKLOAD, _SECONDS)
    print(f"\ntune, {tuned.seconds:.0f} s.")
    statuses = set()
    for name, findings in {"settings": tuned.findings, **tuned.levers}.items():
        for trial in findings.trials:
            speeds = (f"{test} {speed:,.1f}" for test, speed in trial.speeds.items())
            print(f"  {name}: {trial.setup}: {trial.status}", *speeds, trial.detail)
            statuses.add((name, trial.status))
        if confirmation := findings.confirmation:
            print(f"  {confirmation.setup} against {findings.start}:")
            print(*(f"    {change}" for change in confirmation.changes), sep="\n")
    print(shlex.join(tuned.command), *tuned.costs, sep="\n", flush=True)
    all_ran = statuses == {("settings", "measured"), ("cache", "measured")}
    return all_ran and tuned.findings.winner is not None
