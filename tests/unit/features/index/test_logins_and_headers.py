import pytest
from hypothesis import given
from hypothesis import strategies as st

from buildkit.errors import InputError
from buildkit.features.index import address, remote, serve

JSON, HTML = "application/vnd.pypi.simple.v1+json", "application/vnd.pypi.simple.v1+html"
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]


@pytest.mark.parametrize(
    ("accept", "form"),
    [
        ("", "text/html"),
        ("*/*", "text/html"),
        ("text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8", "text/html"),
        (f"{JSON}, {HTML}; q=0.1, text/html; q=0.01", JSON),
        (f"{JSON};q=0.2, {HTML}", HTML),
        (f"{JSON}, */*", JSON),
        ("Application/vnd.pypi.simple.latest+json", JSON),
        ("text/html;q=0, */*", HTML),
        (f"{JSON};q=0", None),
        ("image/png", None),
    ],
)
def test_negotiation(accept, form):
    assert serve.negotiate(accept) == form


@given(st.lists(st.sampled_from([JSON, "*/*", ",", ";", "q=", "nan", "0.5"]) | st.text(max_size=3)))
def test_a_form_that_the_client_rules_out_is_never_chosen(pieces):
    assert serve.negotiate("".join(pieces) + ",text/html;q=0") in (JSON, HTML, None)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_password_file_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "password").write_bytes("\r\nsésame ouvre \r\n\r\n".encode(encoding))
    assert serve.login("me", tmp_path / "password") == "me:sésame ouvre".encode()


@pytest.mark.parametrize(("user", "password"), [("me", ""), (None, "x"), ("", ""), ("me:x", "x")])
def test_half_a_login_does_not_open_the_server(monkeypatch, user, password):
    monkeypatch.setenv(serve.PASSWORD_VARIABLE, password)
    with pytest.raises(InputError, match="A login needs"):
        serve.login(user, None)


@pytest.mark.parametrize(
    "url", ["http://me:sesame@nas/", "me:sesame@nas", "http://nas/?k=sesame", "http://me:sesame/@n"]
)
def test_an_address_with_a_secret_is_refused_and_not_repeated(url):
    with pytest.raises(InputError) as refusal:
        address.checked(url)
    assert "sesame" not in str(refusal.value)


@pytest.fixture
def pypirc(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("USERNAME", "PASSWORD", "REPOSITORY", "REPOSITORY_URL"):
        monkeypatch.delenv(f"TWINE_{name}", raising=False)
    return tmp_path / ".pypirc"


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_pypirc_as_editors_save_it(pypirc, encoding):
    lines = ["[Home]", "Repository: http://nas/", "", "username = me", "password = 100% sésame"]
    pypirc.write_bytes("\r\n".join(lines).encode(encoding))
    found = remote.connect(None, "home")
    assert found.url == "http://nas/"
    assert found.session.auth.password == "100% sésame".encode()


@pytest.mark.parametrize(
    ("content", "repository", "cause"),
    [
        ("", None, "No index"),
        ("[pypi]\npassword = sesame", "pypi", "no section"),
        ("[home]\nsesame", "home", "malformed"),
    ],
)
def test_publishing_needs_an_address(pypirc, content, repository, cause):
    pypirc.write_text(content)
    with pytest.raises(InputError, match=cause) as refusal:
        remote.connect(None, repository)
    assert "sesame" not in str(refusal.value)
