"""llama-server as a service: its models, its arguments, and how to see that it works."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from buildkit.errors import InputError
from buildkit.machines import paths
from buildkit.machines.runner import Runner
from buildkit.validate.serving import Ask, Model, NoAnswerError, Server, Serving

from . import user_model

MODEL_FLAGS = {"file": "--model", "folder": "--models-dir", "name": "--hf-repo"}

_HUGGING_FACE = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?", re.ASCII)
_OWN_KEY = "With `listen`, buildkit makes a key file, in which you may put keys of your own."
_NOT_FOR_THE_USER = {
    ("--host",): "Set `listen`, or give --listen.",
    ("--port",): "Set `port`, or give --port before the `--`.",
    ("-m", "--model", "--models-dir", "-hf", "-hfr", "--hf-repo"): "Name it as the model instead.",
    ("--api-key", "--api-key-file", "LLAMA_API_KEY", "LLAMA_ARG_API_KEY_FILE"): _OWN_KEY,
    ("-hft", "--hf-token"): "Any user can read arguments. Set HF_TOKEN in the profile's `env`.",
    ("--ssl-key-file", "LLAMA_ARG_SSL_KEY_FILE"): "For HTTPS, put a proxy in front of the server.",
}
_CHOOSE_DEVICES = {"-dev", "--device", "--rpc", "LLAMA_ARG_DEVICE", "LLAMA_ARG_RPC"}
_QUESTION = "What is the capital of France?"
_MODELS_TRIED = 3


class LlamaServer(Server):
    program = "llama-server"

    def model(self, name: str, runner: Runner) -> Model:
        if "://" in name:
            raise InputError(
                "The model cannot be a URL.",
                "Download the file, or write a Hugging Face name as OWNER/REPOSITORY:Q4_K_M.",
            )
        path = paths.absolute(runner, name)
        found = paths.look(runner, path)
        if found and found.is_folder:
            return Model("folder", str(path))
        if not found and _HUGGING_FACE.fullmatch(name) and not name.lower().endswith(".gguf"):
            return Model("name", name)
        file = user_model.find(name, runner)
        unsent = () if user_model.is_there(file, runner) else tuple(user_model.parts(file))
        return Model("file", str(file), user_model.size(file, runner), unsent)

    def arguments(self, serving: Serving, env: Mapping[str, str]) -> list[str]:
        given = {*(flag.partition("=")[0] for flag in _flags(serving.arguments)), *env}
        for names, advice in _NOT_FOR_THE_USER.items():
            if refused := sorted(given.intersection(names)):
                raise InputError(f"{self.program} cannot be given {refused[0]} here.", advice)
        words = [MODEL_FLAGS[serving.model.kind], serving.model.name]
        words += listening(serving.address, serving.port)
        if serving.key_file:
            words += ["--api-key-file", serving.key_file]
        if serving.cards and not given & _CHOOSE_DEVICES:
            # Left to itself it would use the CPU, without a word, if it could not open a card.
            words += ["--device", ",".join(f"ROCm{index}" for index in range(serving.cards))]
        return [*words, *serving.arguments]

    def answer(self, serving: Serving, ask: Ask) -> str:
        flags = _flags(serving.arguments)
        prefix = dict(zip(flags, serving.arguments[1:], strict=False)).get("--api-prefix", "")
        listed = _part(ask(f"{prefix}/v1/models"), "data")
        if serving.model.kind == "folder":  # it also lists whatever Hugging Face's cache holds
            listed = sorted(listed, key=lambda each: "/" in _part(each, "id"))
        problem = NoAnswerError(f"It found no model in {serving.model.name}.")
        for model in listed[:_MODELS_TRIED]:
            try:
                return _work(lambda path, body=None: ask(prefix + path, body), model["id"], flags)
            except NoAnswerError as error:
                problem = error
        raise problem


def listening(address: str | None, port: int) -> list[str]:
    return [*(["--host", address] if address else []), "--port", str(port)]


def _flags(arguments: Sequence[str]) -> list[str]:
    """llama.cpp reads `_` in a flag as `-`."""
    return [word.replace("_", "-") if word.startswith("--") else word for word in arguments]


def _work(ask: Ask, model: str, flags: Sequence[str]) -> str:
    if {"--rerank", "--reranking"}.intersection(flags):
        reply = ask("/v1/rerank", {"model": model, "query": _QUESTION, "documents": ["Paris"]})
        return f"a relevance of {_part(reply, 'results', 0, 'relevance_score')}"
    if {"--embedding", "--embeddings"}.intersection(flags):
        reply = ask("/v1/embeddings", {"model": model, "input": _QUESTION})
        return f"an embedding of {len(_part(reply, 'data', 0, 'embedding'))} numbers"
    question = {"role": "user", "content": _QUESTION}
    request = {"model": model, "messages": [question], "max_tokens": 16, "temperature": 0}
    message = _part(ask("/v1/chat/completions", request), "choices", 0, "message")
    # A model that thinks first may not get beyond its thoughts in so few tokens.
    if not (text := (message.get("content") or message.get("reasoning_content") or "").strip()):
        raise NoAnswerError("Its answer to a chat request was empty.")
    return repr(text)


def _part(reply: Any, *steps: str | int) -> Any:
    found = reply
    try:
        for step in steps:
            found = found[step]
    except (LookupError, TypeError) as error:
        raise NoAnswerError(f"Its reply has no {steps[-1]}: {str(reply)[:300]}") from error
    return found
