"""A quick stand-in for a GPU: ggml's RPC server, which computes on the CPU behind a ggml device.

It serves the tests of tuning and comparing, which take many measurements. A virtual card
(virtual.py) runs the real HIP code, but takes too long for those.
"""

import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from buildkit.gpu.model import Gpu, Host
from buildkit.machines.local import LocalRunner
from buildkit.machines.sensors import Reading


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for_port(port, server):
    while server.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    raise AssertionError(f"{server.args[0]} ended with status {server.returncode}")


@contextmanager
def rpc_server(artifact):
    port = free_port()
    command = [Path(artifact) / "bin/ggml-rpc-server", "-p", str(port), "-t", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for_port(port, server)
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


class LocalStandIn(LocalRunner):
    backend = "RPC"
    reading = Reading(temperature=50)

    def __init__(self, *servers):
        super().__init__()
        self.servers = servers

    def host(self):
        return Host(tuple(Gpu("gfx908", "stand-in", False, n) for n in range(len(self.servers))))

    def readings(self, gpus):
        return [self.reading] * len(gpus)

    def run(self, command, **options):
        program, *arguments = map(str, command)
        if any(word.startswith(("RPC", "--list-devices")) for word in arguments):
            arguments = ["--rpc", ",".join(self.servers), "-t", "1", *arguments]
        elif program.endswith("llama-perplexity"):
            arguments += ["-t", "1"]
        return super().run([program, *arguments], **options)
