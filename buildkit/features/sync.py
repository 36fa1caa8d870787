"""Bringing the store up to date with a list of requests, whatever fails on the way."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from buildkit.engine import planning, validation
from buildkit.engine.build import Builder, Built
from buildkit.errors import BuildkitError, CheckError, StoreError
from buildkit.plan import Plan
from buildkit.request import Request
from buildkit.support import progress
from buildkit.validate.model import Validation

Status = Literal["planned", "stored", "fetched", "built", "failed"]


@dataclass
class Outcome:
    """How far one request got."""

    request: Request
    plan: Plan | None = None
    built: Built | None = None
    validation: Validation | None = None
    error: BuildkitError | None = None

    @property
    def status(self) -> Status:
        if self.error:
            return "failed"
        if not self.built:
            return "planned"
        if not self.built.cached:
            return "built"
        return "fetched" if self.built.fetched else "stored"


def planned(requests: Sequence[Request]) -> list[Outcome]:
    outcomes = [Outcome(request) for request in requests]
    for outcome in outcomes:
        with _noting_failure(outcome):
            outcome.plan = planning.make_plan(outcome.request)
    return outcomes


def sync(
    requests: Sequence[Request], parallel_jobs: int | None = None, scheduler: str | None = None
) -> list[Outcome]:
    outcomes = planned(requests)
    builder = Builder(parallel_jobs, scheduler)
    builder.spread([outcome.plan for outcome in outcomes if outcome.plan])
    for outcome in outcomes:
        if plan := outcome.plan:
            progress.note(f"{plan.recipe} {plan.source.version} for {', '.join(plan.targets)}")
            with _noting_failure(outcome):
                outcome.built = builder.build(plan)
                builder.publish(plan)  # it may have been stored before there was a shared store
                outcome.validation = validation.validate_once(plan.key, outcome.request.options)
                _require_pass(outcome.validation, plan)
    return outcomes


def _require_pass(checked: Validation, plan: Plan) -> None:
    for check in checked.checks:
        if check.status == "failed":
            raise CheckError(
                f"The {check.name} check failed: {check.detail}",
                f"Do not use this build. `buildkit validate {plan.key}` shows every check.",
            )


@contextmanager
def _noting_failure(outcome: Outcome) -> Iterator[None]:
    try:
        yield
    except BuildkitError as error:
        outcome.error = error
    except OSError as error:
        outcome.error = StoreError(f"{error}.", "Check that path, and the free space on its disk.")
