"""Changing a profile in the user's `buildkit.toml`, and nothing else in that file."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from buildkit.config.load import FILE_NAME, find, parse, spelt, validated
from buildkit.config.profiles import Profile
from buildkit.errors import InputError
from buildkit.support import destinations, files, home, text


def path() -> Path:
    """The file in force, or where a new one goes. A link to it stays a link."""
    return (find() or home.root() / FILE_NAME).resolve()


def changed(table: Profile, keys: Mapping[str, Any]) -> Profile:
    """A table with the keys that flags set. Nothing is written."""
    merged = {k: getattr(table, k) | v if isinstance(v, dict) else v for k, v in keys.items()}
    try:
        return replace(table, **merged)
    except ValueError as error:
        raise InputError(f"A flag has a wrong value: {error}.", "Correct it.") from error


def with_keys(profile: str, keys: Mapping[str, object]) -> Profile:
    """The profile as `save_profile` would leave it. Raises what that would, but writes nothing."""
    destinations.check_file(path())
    return _checked(_edited(_content(), profile, keys), profile)


def save_profile(profile: str, keys: Mapping[str, object]) -> Path:
    """Set these keys of `[profiles.NAME]`, which is made if need be. None removes a key.

    A mapping, such as `defines`, is merged into the one that is there. Gives the file.
    """
    file = path()
    with home.lock("config", str(file)):
        before = _content()
        after = _edited(before, profile, keys)
        _checked(after, profile)
        if after != before:
            is_from_windows = file.exists() and b"\r" in file.read_bytes()
            with files.atomically(file) as draft:
                draft.touch(0o600)  # `env` and `[shared]` may hold secrets
                with draft.open("w", encoding="utf-8", newline="\r\n" * is_from_windows) as sink:
                    sink.write(after)
                    sink.flush()
                    os.fsync(sink.fileno())
                if file.exists() and "env" not in keys:
                    shutil.copymode(file, draft)
    return file


def _content() -> str:
    return text.read(path(), "config file", limit_mb=1) if path().exists() else ""


def _edited(content: str, profile: str, keys: Mapping[str, object]) -> str:
    before = parse(content, str(path()))
    refusal = InputError(
        f"The profile cannot be saved without disturbing the rest of {path()}.",
        f"Give it a plain [profiles.{profile}] table there, and run the command again.",
    )
    try:
        document = tomlkit.parse(content.replace("\N{NO-BREAK SPACE}", " "))
        tables = _written(document, "profiles")
        if tables not in document:
            document[tables] = tomlkit.table(is_super_table=True)
        if profile not in document[tables]:
            document[tables][profile] = {}
        for key, value in keys.items():
            table = document[tables][profile]
            _set(table, _written(table, key), value)
        edited = tomlkit.dumps(document)
        after = parse(edited, str(path()))
    except (TOMLKitError, ValueError, InputError) as error:
        raise refusal from error
    if _others(after, profile) != _others(before, profile):
        raise refusal
    return edited


def _set(table: Any, key: str, value: object) -> None:
    if value is None:
        table.pop(key, None)
    elif isinstance(value, Mapping):
        if key not in table:
            table[key] = tomlkit.inline_table()
        for name, each in value.items():
            _set(table[key], name, each)
    elif table.get(key) != (plain := list(value) if isinstance(value, tuple) else value):
        table[key] = plain


def _written(table: Mapping[str, object], key: str) -> str:
    """The key as the user has spelt it."""
    return next((each for each in table if spelt(each) == key), key)


def _others(values: dict[str, Any], profile: str) -> dict[str, Any]:
    tables = values.get("profiles", {})
    return values | {"profiles": {name: tables[name] for name in tables if name != profile}}


def _checked(content: str, profile: str) -> Profile:
    values = parse(content, str(path()))
    return validated(values, dict.fromkeys(values, str(path()))).profiles[profile]
