"""`buildkit run`, on this host's own, older glibc."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from buildkit.wheels.install import host_glibc
from tests.support import buildkit

SHOW = """
import json, os, sys
print(json.dumps([os.confstr("CS_GNU_LIBC_VERSION"), sys.prefix, sys.argv[1:]]))
"""


def seen(*command, **options):
    glibc, prefix, arguments = json.loads(buildkit("run", "--", *command, **options).stdout)
    assert tuple(map(int, glibc.split()[1].split("."))) >= (2, 38)
    return prefix, arguments


def script(name, text):
    Path(name).write_text(text)
    Path(name).chmod(0o755)
    return f"./{name}"


def test_python_keeps_its_environment_and_arguments(ready_home):
    arguments = ["--json", "--", "a b", "$HOME", ""]
    assert seen(sys.executable, "-c", SHOW, *arguments) == (sys.prefix, arguments)


@pytest.mark.parametrize(
    "start",
    [
        f"#!{sys.executable} -E\n",
        f"#! {sys.executable}\r\n",
        "#!/usr/bin/env python\n",
        "#!/usr/bin/env -S python -E\n",
        f"#!/bin/sh\n'''exec' \"{sys.executable}\" \"$0\" \"$@\"\n' '''\n",
        f"#!/bin/sh\n'''exec' '{sys.executable}' \"$0\" \"$@\"\n' '''\n",
    ],
    ids=["option", "crlf", "env", "env-split", "pip", "uv"],
)
def test_scripts(ready_home, start):
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert seen(script("tool", start + SHOW), "x", env=env) == (sys.prefix, ["x"])


def test_a_shim_in_pythons_place(ready_home):
    shim = script("python3", f'#!/bin/sh\nexec "{sys.executable}" "$@"')
    assert seen(shim, "-c", SHOW) == (sys.prefix, [])


def test_input_status_and_signals_are_the_programs(ready_home):
    assert buildkit("run", "cat", input="typed").stdout == "typed"
    buildkit("run", "--", sys.executable, "-c", "exit(42)", status=42)
    buildkit("run", "--", "sh", "-c", "kill -PIPE $$", status=-signal.SIGPIPE)


def test_children_get_the_hosts_own_libraries(ready_home):
    result = buildkit("run", "--", "sh", "-c", "getconf GNU_LIBC_VERSION; true")
    assert result.stdout == "glibc {}.{}\n".format(*host_glibc())


def test_with_json_the_programs_output_goes_to_standard_error(ready_home):
    result = buildkit("run", "--json", "--", sys.executable, "-c", "print('hi'); exit(3)", status=3)
    assert json.loads(result.stdout)["status"] == 3
    assert result.stderr == "hi\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "no program called"), ("print(1)", "neither"), ("#!./tool", "more scripts")],
)
def test_what_cannot_start_is_refused_before_any_download(home, text, message):
    program = script("tool", text) if text else "./tool"
    assert message in buildkit("run", "--", program, status=2).stderr
    assert not (home / "downloads").exists()


def test_a_host_without_a_toolchain_downloads_only_the_c_library(home):
    assert seen(sys.executable, "-c", SHOW) == (sys.prefix, [])
    assert int(subprocess.check_output(["du", "-sm", home]).split()[0]) < 20
    assert "Downloading" not in buildkit("run", "true").stderr
