import os
import socket

import pytest
import requests
from passlib.apache import HtpasswdFile
from passlib.hash import argon2

from buildkit.errors import RemoteError
from buildkit.features.index import publish, remote
from buildkit.support import files, process
from tests.support import buildkit, buildkit_json, released
from tests.support.indexes import make_wheel, store_build

PASSWORD = "open-sesame"
LOGIN = {"TWINE_USERNAME": "me", "TWINE_PASSWORD": PASSWORD}
WHEELS = ["demo_runtime-6.1+r1-py3-none-any.whl", "demo_app-1.0+a-py3-none-any.whl"]


@pytest.fixture
def pypiserver(tmp_path, start, free_port):
    logins = HtpasswdFile(tmp_path / "htpasswd", new=True)
    logins.set_password("me", PASSWORD)
    logins.save()
    (tmp_path / "packages").mkdir()
    port = free_port()
    flags = ["-i", "127.0.0.1", "-p", port, "-P", logins.path, "--disable-fallback"]
    url = start([process.own_program("pypi-server"), "run", *flags, tmp_path / "packages"], port)
    return url, f"{url}simple/"


@pytest.fixture
def devpi(tmp_path, start, free_port):
    folder = ["--serverdir", tmp_path / "devpi"]
    setup = ["--no-root-pypi", "--root-passwd-hash", argon2.hash(PASSWORD)]
    made = process.run([process.own_program("devpi-init"), *folder, *setup])
    assert made.ok, made.tail()
    port = free_port()
    flags = ["--host", "127.0.0.1", "--port", port, "--offline-mode"]
    # At its usual strength, deriving the server's key takes most of this test's time.
    flags += ["--argon2-time-cost", 1, "--argon2-memory-cost", 8, "--argon2-parallelism", 1]
    url = start([process.own_program("devpi-server"), *folder, *flags], port)
    requests.put(
        f"{url}me", json={"password": PASSWORD}, auth=("root", PASSWORD)
    ).raise_for_status()
    requests.put(
        f"{url}me/gpu", json={"bases": [], "acl_upload": ["me"]}, auth=("root", PASSWORD)
    ).raise_for_status()
    return f"{url}me/gpu/", f"{url}me/gpu/+simple/"


def failure(url, env=LOGIN):
    result = buildkit("publish", "--url", url, "--json", env=env, status=RemoteError.exit_code)
    assert "sesame" not in result.stdout + result.stderr
    return result.stderr


@pytest.mark.parametrize("server", ["pypiserver", "devpi"])
def test_publish_twice_and_install(server, request, install, home, tmp_path):
    url, simple = request.getfixturevalue(server)
    store_build("1.0+a", requires=["numbers"])
    bad = store_build("2.0+b", "failed")
    assert "refused the login" in failure(url, LOGIN | {"TWINE_PASSWORD": "shut-sesame"})

    first = buildkit_json("publish", "--url", url, env=LOGIN)
    assert released.lost_keys("publish", first) == []
    assert (first["uploaded"], first["already_there"]) == (WHEELS, [])
    assert [each["key"] for each in first["left_out"]] == [bad]
    pypirc = f"[home]\nrepository = {url}\nusername = me\npassword = {PASSWORD}\n"
    (tmp_path / ".pypirc").write_text(pypirc)
    second = buildkit_json("publish", "--repository", "home")
    assert (second["uploaded"], second["already_there"]) == ([], WHEELS)

    _, installed = install(["pip", "install", "--extra-index-url", simple, "demo-app==1.0+a"])
    assert installed == {"demo_app": "1.0+a", "demo_runtime": "6.1+r1", "numbers": "2"}
    assert not any(PASSWORD.encode() in path.read_bytes() for path in files.walk(home))


@pytest.fixture
def logged_in(monkeypatch):
    for name, value in LOGIN.items():
        monkeypatch.setenv(name, value)


def test_a_server_that_lists_nothing_may_still_have_the_file(pypiserver, logged_in, monkeypatch):
    store_build("1.0+a")
    publish.publish(url=pypiserver[0])
    monkeypatch.setattr(publish, "_LISTINGS", ())
    assert publish.publish(url=pypiserver[0]).already_there == WHEELS


def test_mistakes_are_told_apart(pypiserver, tmp_path):
    url, simple = pypiserver
    store_build("1.0+a")
    assert "needs a login" in failure(url, env={})
    assert "takes no uploads" in failure(simple)
    make_wheel(tmp_path / "packages", "demo-app", "1.0+a", content=b"a stranger's")
    assert "other content" in failure(url)


def test_a_size_limit_and_a_server_that_is_down(pypiserver, nginx, free_port):
    store_build("1.0+a", content=os.urandom(20_000_000))
    port, closed = free_port(), free_port()
    front = nginx(
        f"""server {{
            listen 127.0.0.1:{port};
            client_max_body_size 1m;
            location / {{ proxy_pass {pypiserver[0]}; }}
            location /stopped/ {{ proxy_pass http://127.0.0.1:{closed}; }}
        }}""",
        port,
    )
    assert f"{WHEELS[1]} is over the size limit" in failure(front)
    assert "No trusted connection" in failure(front.replace("http:", "https:"))
    assert "is down (HTTP 502)" in failure(f"{front}stopped/")
    assert "is down, or cannot be reached" in failure(f"http://127.0.0.1:{closed}/")


def test_a_server_that_never_answers_is_given_up_on(logged_in, monkeypatch):
    store_build("1.0+a")
    monkeypatch.setattr(remote, "ANSWER_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(RemoteError, match="down"):
        publish.publish(url=f"http://127.0.0.1:{silent.getsockname()[1]}/")


def test_builds_are_chosen_by_key_target_and_verdict(pypiserver, logged_in):
    url = pypiserver[0]
    named, bad = store_build("1+named"), store_build("2+bad", "failed")
    store_build("3+mi50", targets=["gfx906"]), store_build("4+gpu", "gpu-validated")
    refusal = buildkit("publish", named, bad, "--url", url, status=2)
    assert "failed its checks" in refusal.stderr
    for choice, version in (
        ({"keys": [named[:6]]}, "1+named"),
        ({"targets": ["gfx906"]}, "3+mi50"),
        ({"validated_only": True}, "4+gpu"),
    ):
        uploaded = publish.publish(url=url, **choice).uploaded
        assert [name.split("-")[1] for name in uploaded if "app" in name] == [version]
