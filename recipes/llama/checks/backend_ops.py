"""Rung 3: test-backend-ops, which runs single operations on the GPU and on the CPU."""

import time

from buildkit.validate.model import Check, failed, passed, skipped

from . import readers
from .rig import Rig

NAME = "backend-ops"
PROGRAM = "test-backend-ops"

# Patterns for cases. Huge ones are left out: the time goes to the CPU, which makes their input.
_NOT_HUGE = r"^(?!.*\[[^\]]*,\d{4})"
_MATRICES = "type_a=(f32|f16|bf16|q4_0|q8_0|q4_K|q5_K|q6_K|iq4_xs|mxfp4),type_b=f32"
_ATTENTION = r"hsk=(64|128|256),.*nr23=\[[14],1\].*max_bias=0\.0.*type_K=(f16|q8_0)"
# The operations of language models, the most needed first.
# SOLVE_TRI comes early as the one that needs the GPU code inside rocBLAS itself.
GROUPS = (
    ("RMS_NORM,SOFT_MAX,ROPE,SWIGLU,SOLVE_TRI", _NOT_HUGE),
    ("MUL_MAT", _MATRICES + r",m=\d{1,3},|type_a=q4_K,type_b=f32"),
    ("FLASH_ATTN_EXT", _ATTENTION),
    ("MUL_MAT_ID", _MATRICES),
    ("GET_ROWS,SET_ROWS,ADD,MUL,SCALE,ARGSORT,SSM_CONV,GATED_DELTA_NET", _NOT_HUGE),
)
_SECONDS_FOR_ALL = 4 * 3600
_SHOWN = 5


def check(rig: Rig) -> Check:
    """On one card of each target: cards of a kind run the same code, and rung 4 tries each."""
    if not rig.subject.has(PROGRAM):
        return skipped(NAME, f"This build has no {PROGRAM}.")
    one_of_each = {rig.gpu(name).arch: name for name in reversed(rig.names)}
    checks = [_on_device(rig, name) for name in sorted(one_of_each.values())]
    outcome = failed if any(each.status == "failed" for each in checks) else passed
    return outcome(NAME, "\n".join(each.detail for each in checks))


def _on_device(rig: Rig, device: str) -> Check:
    settings = rig.subject.settings
    groups = [("", "")] if settings.all_ops else list(GROUPS)
    limit = max(_SECONDS_FOR_ALL, settings.time_limit) if settings.all_ops else None
    deadline, count = time.monotonic() + settings.ops_seconds, 0
    while groups and (not count or time.monotonic() < deadline):
        operations, cases = groups.pop(0)
        chosen = [*(("-o", operations) if operations else ()), *(("-p", cases) if cases else ())]
        result = rig.run(PROGRAM, "-b", device, *chosen, timeout=limit, must_succeed=False).result
        found = readers.op_results(result.stdout)
        if found.failed:
            some = "\n".join(found.failed[:_SHOWN])
            return failed(NAME, f"{device} got {len(found.failed)} cases wrong, such as:\n{some}")
        if not result.ok:
            return failed(NAME, f"On {device}, {PROGRAM} {result.how_it_ended()}")
        if not found.passed:
            return failed(NAME, f"No test of {operations or 'any operation'} ran on {device}.")
        count += found.passed
    left = ",".join(operations for operations, _ in groups)
    rest = f" There was no time for {left}: --all-ops runs everything." if left else ""
    return passed(NAME, f"{count:,} cases on {device} match the CPU.{rest}")
