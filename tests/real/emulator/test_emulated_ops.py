"""The wide run of test-backend-ops, on a program that prints its rows and misbehaves on purpose."""

import os
import sys

from ci.emulated_ops import Sweep, report

PROGRAM = """
import os, sys
for name in "ADD(1) ADD(dies) ADD(2) MUL(wrong) MUL(spins) MUL(1) SUB(no) SUB(no_cpu)".split():
    operation, parameters = name[:-1].split("(")
    listing, error = "support" in sys.argv, ""
    if not listing:
        if name not in sys.argv[-1].split(","):
            continue
        if parameters == "dies":
            print("virtual card: stopped: it was asked to", file=sys.stderr)
            os._exit(70)
        while parameters == "spins":
            pass
        if parameters == "wrong":
            print("ERR = 0.5 > 0.1 ", end="")
            error = "test failed"
    backend = "CPU" if parameters == "no_cpu" and not listing else "ROCm0"
    supported = int(parameters != "no" and backend != "CPU")
    print(f'"{backend}","{operation}","{parameters}","test","{supported}","{error}",""', flush=True)
"""


def sweep(tmp_path, cpu_seconds):
    program = tmp_path / "test-backend-ops"
    program.write_text(f"#!{sys.executable}\n{PROGRAM}")
    program.chmod(0o755)
    made = Sweep(program, os.environ, case_seconds=1)
    made.run(cpu_seconds)
    return [" ".join(line.split()) for line in report(made.cases).splitlines()]


def test_the_run_goes_on_behind_a_dying_case_and_a_slow_one(tmp_path):
    assert sweep(tmp_path, 60) == [
        "operation passed failed unsupported too slow not reached",
        "ADD 2 1 0 0 0",
        "MUL 1 1 0 1 0",
        "SUB 0 0 2 0 0",
        "all 3 2 2 1 0",
        "failed: ADD(dies): the program ended (70): virtual card: stopped: it was asked to",
        "failed: MUL(wrong): ERR = 0.5 > 0.1 test failed",
    ]


def test_cases_beyond_the_budget_are_not_reached(tmp_path):
    assert sweep(tmp_path, 0)[-1] == "all 0 0 1 0 7"
