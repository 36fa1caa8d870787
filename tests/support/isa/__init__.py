"""Runs what the real assembler makes on the virtual card's interpreter alone."""

import ctypes
import io
import struct
import subprocess
from dataclasses import dataclass

import numpy as np
from elftools.elf.elffile import ELFFile

TARGETS = ("gfx906", "gfx908")
ALL_LANES = 2**64 - 1
LANES = np.arange(64)
VGPRS = 48
WAVE = np.dtype(
    [
        ("v", "u4", (VGPRS, 64)),
        ("s", "u4", 32),
        *(("exec", "u8"), ("vcc", "u8"), ("scc", "u4"), ("m0", "u4")),
    ]
)
"""The registers that a snippet sees. s[84:87] also describe its scratch memory."""

_ROOM = 1024
_NOP = struct.pack("<I", 0xBF800000)
_KERNEL = """
.text
.globl {name}
.protected {name}
.p2align 8
{name}:
{code}
.rodata
.p2align 6
.amdhsa_kernel {name}
{settings}
.end_amdhsa_kernel
"""
_SETTINGS = {
    "next_free_vgpr": 128,
    "next_free_sgpr": 96,
    "user_sgpr_kernarg_segment_ptr": 1,
    "float_denorm_mode_32": 3,
}
_SCALARS = [*(f"s{n}" for n in range(32)), *(f"s{n}" for n in range(90, 96))]
# Loads a WAVE for each workgroup from the kernel's arguments, and stores it after the snippet.
_FRAME = "\n".join(
    [
        f"""
        s_mov_b64 s[84:85], s[0:1]
        s_mov_b64 s[86:87], s[2:3]
        s_mov_b64 flat_scratch, s[6:7]
        s_mul_i32 s8, s8, {WAVE.itemsize}
        s_add_u32 s80, s4, s8
        s_addc_u32 s81, s5, 0
        v_lshlrev_b32 v100, 2, v0
        v_mov_b32 v101, v100
        """,
        *(
            f"global_load_dword v{n}, v101, s[80:81]\nv_add_u32 v101, 256, v101"
            for n in range(VGPRS)
        ),
        *(f"s_load_dword {s}, s[80:81], {256 * VGPRS + 4 * n}" for n, s in enumerate(_SCALARS)),
        f"""
        s_mov_b64 exec, s[90:91]
        s_mov_b64 vcc, s[92:93]
        s_cmp_lg_u32 s94, 0
        s_mov_b32 m0, s95
        .fill {_ROOM // 4}, 4, 0xbf800000
        s_mov_b64 s[90:91], exec
        s_mov_b64 s[92:93], vcc
        s_cselect_b32 s94, 1, 0
        s_mov_b32 s95, m0
        s_mov_b64 exec, -1
        v_mov_b32 v101, {256 * VGPRS}
        """,
        *(
            f"global_store_dword v100, v{n}, s[80:81]\nv_add_u32 v100, 256, v100"
            for n in range(VGPRS)
        ),
        *(
            f"v_mov_b32 v102, {s}\nglobal_store_dword v101, v102, s[80:81] offset:{4 * n}"
            for n, s in enumerate(_SCALARS)
        ),
        "s_endpgm",
    ]
)


class Fault(Exception):  # noqa: N818
    pass


@dataclass(frozen=True)
class Kernel:
    image: np.ndarray
    descriptor: int


def address(array):
    return array.ctypes.data


def waves(count=1, seed=0):
    """Registers full of noise, so that a stray write shows, with all lanes active."""
    noise = np.random.default_rng(seed).bytes(count * WAVE.itemsize)
    made = np.frombuffer(noise, WAVE).copy()
    made["exec"] = ALL_LANES
    made["scc"] %= 2
    return made


def lanes_of(masks):
    """A bool for each lane of each mask."""
    return (np.asarray(masks, "u8")[..., None] >> LANES.astype("u8") & np.uint64(1)).astype(bool)


def mask_of(lanes):
    return np.packbits(lanes, axis=-1, bitorder="little").view("u8")[..., 0]


def halves(values):
    """The two registers of 64-bit values."""
    values = np.asarray(values, "u8")
    return values.astype("u4"), (values >> np.uint64(32)).astype("u4")


def assert_same(found, expected, note=""):
    for name in WAVE.names:
        if differences := np.argwhere(found[name] != expected[name]).tolist():
            at = tuple(differences[0])
            raise AssertionError(
                f"{note}: {name}{at} is {found[name][at]:#x}, not {expected[name][at]:#x}"
            )


class Interpreter:
    def __init__(self, library, tools, scratch):
        self._library, self._tools, self._scratch = ctypes.CDLL(str(library)), tools, scratch
        self._library.decode.restype = ctypes.c_char_p
        self._frames = {}

    def tool(self, name, *arguments, given=b""):
        done = subprocess.run([self._tools / name, *arguments], input=given, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def object_file(self, source, target="gfx908"):
        flags = ("-triple=amdgcn-amd-amdhsa", f"-mcpu={target}", "-filetype=obj")
        return self.tool("llvm-mc", *flags, given=source.encode())

    def assemble(self, source):
        return ELFFile(io.BytesIO(self.object_file(source))).get_section_by_name(".text").data()

    def decode(self, target, first, second):
        """The name and size of an instruction, if it is emulated."""
        size = ctypes.c_int()
        name = self._library.decode(TARGETS.index(target), first, second, ctypes.byref(size))
        return name and (name.decode(), size.value)

    def kernel(self, code, name="probe", **settings):
        """Assembled, linked and loaded as the runtime would. Settings are .amdhsa_ directives."""
        lines = "\n".join(f".amdhsa_{key} {value}" for key, value in (_SETTINGS | settings).items())
        path = self._scratch / "kernel.o"
        path.write_bytes(self.object_file(_KERNEL.format(name=name, code=code, settings=lines)))
        elf = ELFFile(io.BytesIO(self.tool("ld.lld", "-shared", path, "-o", "-")))
        space = np.zeros(1 << 16, "u1")
        image = space[-address(space) % 4096 :]
        for segment in elf.iter_segments("PT_LOAD"):
            image[segment["p_vaddr"] :][: segment["p_filesz"]] = list(segment.data())
        (symbol,) = elf.get_section_by_name(".dynsym").get_symbol_by_name(f"{name}.kd")
        return Kernel(image, address(image) + symbol["st_value"])

    def launch(self, kernel, arguments, *, grid=(64, 1, 1), group=(64, 1, 1), **options):
        """The program's memory is the kernel, the arguments and the arrays in `memory`."""
        defaults = {"memory": (), "lds": 0, "scratch": 0, "seconds": 600, "threads": 1}
        options = defaults | {"target": "gfx908"} | options
        fields = (*group, *grid, options["scratch"], options["lds"], kernel.descriptor)
        packet = np.frombuffer(struct.pack("<4x3H2x5I2Q16x", *fields, address(arguments)), "u1")
        arrays = (kernel.image, arguments, packet, *options["memory"])
        regions = np.array([(address(each), address(each) + each.nbytes) for each in arrays], "u8")
        fault = ctypes.create_string_buffer(1000)
        self._library.dispatch(
            TARGETS.index(options["target"]),
            *(packet.ctypes, regions.ctypes, len(regions)),
            *(round(options["seconds"] * 1000), options["threads"], fault, len(fault)),
        )
        if fault.value:
            raise Fault(fault.value.decode())

    def run(self, snippet, before, *, settings=None, **options):
        """The registers after a snippet, as text or machine code, has run on each wave."""
        code = self.assemble(snippet) if isinstance(snippet, str) else snippet
        frame, room = self._frame(**settings or {})
        room[:] = np.frombuffer(code + _NOP * ((_ROOM - len(code)) // 4), "u1")
        after = before.copy()
        self.launch(frame, after, grid=(64 * len(after), 1, 1), **options)
        return after

    def _frame(self, **settings):
        if (key := str(settings)) not in self._frames:
            scratch = {"user_sgpr_private_segment_buffer": 1, "user_sgpr_flat_scratch_init": 1}
            frame = self.kernel(_FRAME, **scratch, **settings)
            start = frame.image.tobytes().index(_NOP * (_ROOM // 4))
            self._frames[key] = frame, frame.image[start:][:_ROOM]
        return self._frames[key]
