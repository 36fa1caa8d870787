"""Made-up machines for `buildkit doctor`: a folder that stands for /."""

import shutil

from buildkit.features.doctor import examine, snapshot
from buildkit.support import process

CARD = "sys/bus/pci/devices/0000:03:00.0"
NODES = "sys/class/kfd/kfd/topology/nodes"
NO_WINDOW = "0x0 0x0 0x0\n"
# Root may open any file. Without these capabilities it is refused as others are.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]


class Machine:
    """Starts as a healthy computer with one MI50 and one ROCm."""

    def __init__(self, root):
        self.root = root
        self.variables = {"PATH": f"{root}/bin:/usr/bin:/bin", "HOME": "/home/ann"}
        self.launcher = []
        self.write("proc/cpuinfo", "model name\t: Some CPU\nflags\t\t: fpu avx avx2\n")
        self.write("proc/meminfo", "MemTotal:  64000000 kB\nMemAvailable:  60000000 kB\n")
        self.write("proc/cmdline", "quiet modprobe.blacklist=nouveau\n")
        self.write(f"{NODES}/0/properties", "cpu_cores_count 8\nsimd_count 0\n")
        for name in ("dev/kfd", "sys/module/amdgpu/x", "lib/firmware/amdgpu/vega20_sdma.bin.zst"):
            self.write(name)
        self.write("usr/lib/gcc/x86_64-linux-gnu/9/crtbegin.o")
        self.write("usr/lib/gcc/x86_64-linux-gnu/12/crtbegin.o")
        self.write("usr/include/c++/12/cmath")
        self.library("usr/lib/x86_64-linux-gnu/libstdc++.so.6", "0.30")
        self.program("dmesg", "[drm] Initialized amdgpu 3.57.0")
        self.free_disk(500_000_000)
        self.add_gpu(1, 90006)
        self.add_rocm("opt/rocm-6.3.3", "3.60303", "gfx906", "gfx908")
        (root / "opt/rocm").symlink_to("rocm-6.3.3")

    def write(self, name, content=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        return path

    def remove(self, *names):
        for path in (self.root / name for name in names):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()

    def library(self, name, version):
        real = self.write(f"{name}.{version}")
        (self.root / name).symlink_to(real.name)

    def program(self, name, output):
        self.write(f"bin/{name}", f"#!/bin/sh\ncat <<'END'\n{output}\nEND\n").chmod(0o755)

    def free_disk(self, kilobytes):
        self.program("df", f"Filesystem 1024-blocks Used Available\n/dev/a 999 1 {kilobytes} 1% /")

    def add_gpu(self, node, version):
        folder = f"sys/bus/pci/devices/0000:{node + 2:02x}:00.0"
        files = {
            "vendor": "0x1002",
            "class": "0x038000",
            "device": "0x66a1",
            "config": "ok",
            "resource": f"0x800000000 0xfffffffff 0x14220c\n{NO_WINDOW}0x1000 0x1fff 0x40200",
            "mem_info_vram_total": 2**35,
            "hwmon/hwmon2/temp2_input": 45000,
            "hwmon/hwmon2/temp2_crit": 105000,
            "hwmon/hwmon2/temp2_label": "junction",
        }
        for name, content in files.items():
            self.write(f"{folder}/{name}", f"{content}\n")
        self.bind("amdgpu", folder)
        self.write(
            f"{NODES}/{node}/properties",
            f"simd_count 240\ngfx_target_version {version}\nlocation_id {node + 2 << 8}\n"
            f"drm_render_minor {127 + node}\nunique_id {0xABCDEF00 + node}\n",
        )
        self.write(f"{NODES}/{node}/io_links/0/properties", "type 2\nflags 1\n")
        self.write(f"dev/dri/renderD{127 + node}")

    def bind(self, driver, folder=CARD):
        target = self.write(f"sys/bus/pci/drivers/{driver}/bind").parent
        (self.root / folder / "driver").unlink(missing_ok=True)
        (self.root / folder / "driver").symlink_to(target)

    def lose_driver(self):
        self.remove(f"{CARD}/driver", f"{NODES}/1", "dev/kfd", "dev/dri")
        self.program("dmesg", "")

    def add_rocm(self, prefix, version, *targets):
        self.write(f"{prefix}/include/hip/hip_runtime.h")
        self.library(f"{prefix}/lib/libamdhip64.so.6", version)
        self.library(f"{prefix}/lib/librocblas.so.4", version)
        for target in targets:
            self.write(f"{prefix}/lib/rocblas/library/TensileLibrary_lazy_{target}.dat")

    def snapshot(self):
        def run(command):
            return process.run([*self.launcher, *command], env=self.variables)

        return snapshot.take(run, self.root)

    def findings(self, python=None):
        """The cause and fix of each finding, by its id."""
        found = examine.examine(self.snapshot(), python).findings
        return {finding.id: f"{finding.cause} {finding.fix}" for finding in found}
