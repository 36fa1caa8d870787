"""What `deploy` asks of llama-server."""

import pytest
from buildkit_recipes.llama.server import LlamaServer

from buildkit.errors import InputError
from buildkit.machines.local import LocalRunner
from buildkit.validate.serving import Model, NoAnswerError, Serving

SERVER = LlamaServer()


def serving(*arguments, kind="file", **more):
    return Serving(Model(kind, "/m"), "127.0.0.1", 8080, arguments, **more)


def test_the_kinds_of_model(tmp_path):
    def kind(name):
        return SERVER.model(str(name), LocalRunner()).kind

    (tmp_path / "a.gguf").write_bytes(b"GGUF")
    (tmp_path / "page.gguf").write_text("<html>")
    names = [tmp_path / "a.gguf", tmp_path, "ggml-org/gemma-3-1b-it-GGUF:Q4_K_M"]
    assert [*map(kind, names)] == ["file", "folder", "name"]
    for wrong in ("models/absent.gguf", "/no/folder", "-hf", tmp_path / "page.gguf"):
        with pytest.raises(InputError):
            kind(wrong)
    with pytest.raises(InputError, match="cannot be a URL"):
        kind("https://huggingface.co/a/b/resolve/main/c.gguf")


def test_cards_are_insisted_on_unless_the_user_chooses_devices():
    assert SERVER.arguments(serving(cards=2), {})[-2:] == ["--device", "ROCm0,ROCm1"]
    assert "--device" not in SERVER.arguments(serving("--rpc", "a:1", cards=2), {})


def test_a_key_is_only_ever_a_file():
    assert SERVER.arguments(serving(key_file="/k"), {})[-2:] == ["--api-key-file", "/k"]
    with pytest.raises(InputError, match="LLAMA_API_KEY") as raised:
        SERVER.arguments(serving(), {"LLAMA_API_KEY": "secret"})
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("word", ["--api-key=secret", "--hf_token=secret"])
def test_a_secret_joined_to_its_flag_is_refused_too(word):
    with pytest.raises(InputError) as raised:
        SERVER.arguments(serving(word), {})
    assert "secret" not in str(raised.value)


def test_a_server_is_asked_for_the_work_that_it_does():
    replies = {
        "/x/v1/models": {"data": [{"id": "a"}]},
        "/x/v1/embeddings": {"data": [{"embedding": [0.1, 0.2]}]},
        "/x/v1/chat/completions": {"error": "no logits"},
    }

    def answer(*flags):
        return SERVER.answer(serving("--api_prefix", "/x", *flags), lambda p, body=None: replies[p])

    assert answer("--embeddings") == "an embedding of 2 numbers"
    with pytest.raises(NoAnswerError, match="no logits"):
        answer()


def test_a_folder_needs_one_model_that_chats():
    def ask(path, body=None):
        if not body:
            return {"data": [{"id": "someone/cached"}, {"id": "embedder"}, {"id": "chatter"}]}
        if body["model"] == "embedder":
            raise NoAnswerError("status 500")
        return {"choices": [{"message": {"content": body["model"]}}]}

    assert SERVER.answer(serving(kind="folder"), ask) == "'chatter'"
