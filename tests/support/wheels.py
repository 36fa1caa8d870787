"""Small components to make wheels of, and a second opinion on a wheel's RECORD."""

import base64
import csv
import hashlib
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from email import message_from_bytes

from buildkit.engine import execute
from buildkit.plan import Component, Step


@dataclass(frozen=True)
class Files(Step):
    contents: Mapping[str, str | bytes]

    def run(self, job):
        for name, content in self.contents.items():
            (job.out / name).parent.mkdir(parents=True, exist_ok=True)
            (job.out / name).write_bytes(content.encode() if isinstance(content, str) else content)


def files_component(contents):
    return Component("files", Files(contents))


def made(component):
    """The wheel that a component holds, made if need be."""
    for each in execute.missing([component]):
        execute.make(each)
    entry = execute.make(component)
    assert list(entry.files) == [entry.facts["wheel"]]
    return entry.path / entry.facts["wheel"]


def described(wheel, file="METADATA"):
    with zipfile.ZipFile(wheel) as archive:
        stem = "-".join(wheel.name.split("-")[:2])
        return message_from_bytes(archive.read(f"{stem}.dist-info/{file}"))


def assert_record_is_right(wheel):
    with zipfile.ZipFile(wheel) as archive:
        *names, record = archive.namelist()
        expected = []
        for name in names:
            with archive.open(name) as stream:
                digest = base64.urlsafe_b64encode(hashlib.file_digest(stream, "sha256").digest())
            size = archive.getinfo(name).file_size
            expected.append([name, f"sha256={digest.decode().rstrip('=')}", str(size)])
        rows = list(csv.reader(archive.read(record).decode().splitlines()))
    assert record.endswith(".dist-info/RECORD")
    assert rows == [*expected, [record, "", ""]]
