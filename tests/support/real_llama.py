"""The real llama.cpp as the build of a test's `default` profile."""

import json
import os
import shutil
from http.client import HTTPConnection

from tests.support import buildkit, buildkit_json


def put_in_use(shared_home, home):
    """BUILDKIT_TEST_BUILD may name a stored gfx908 build, which spares making the newest."""
    shared = {"env": {"BUILDKIT_HOME": shared_home}, "cwd": shared_home}
    key = os.environ.get("BUILDKIT_TEST_BUILD")
    key = key or buildkit_json("llama", "--arch", "gfx908", **shared)["key"]
    shutil.copytree(
        shared_home / "store" / key, home / "store" / key, symlinks=True, copy_function=os.link
    )
    (home / "builds").mkdir(exist_ok=True)
    shutil.copy(shared_home / f"builds/{key}.json", home / "builds")
    buildkit("use", key)
    return home / "store" / key / "files"


def chat(port, key=None):
    """How many tokens the server wrote."""
    request = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4}
    connection = HTTPConnection("127.0.0.1", port)
    headers = {"Authorization": f"Bearer {key}"}
    connection.request("POST", "/v1/chat/completions", json.dumps(request), headers)
    with connection.getresponse() as reply:
        return json.load(reply)["usage"]["completion_tokens"]
