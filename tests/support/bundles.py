"""Writing the containers of GPU code, for the versions that today's compiler no longer writes."""

import struct
import zlib

import msgpack
import zstandard


def plain(codes):
    entries = {"host-x86_64-unknown-linux-gnu-": b""}
    entries |= {f"hipv4-amdgcn-amd-amdhsa--{target}": code for target, code in codes.items()}
    index = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(entries))
    offset = len(index) + sum(24 + len(name) for name in entries)
    for name, code in entries.items():
        index += struct.pack("<QQQ", offset, len(code), len(name)) + name.encode()
        offset += len(code)
    return index + b"".join(entries.values())


def compressed(bundle, version, method, stated_size=None):
    packed = (zlib.compress, zstandard.compress)[method](bundle)
    size = stated_size or len(bundle)
    if version == 1:
        sizes = struct.pack("<I", size)
    elif version == 2:
        sizes = struct.pack("<II", 24 + len(packed), size)
    else:
        sizes = struct.pack("<QQ", 32 + len(packed), size)
    return b"CCOB" + struct.pack("<HH", version, method) + sizes + bytes(8) + packed


def kpack(codes, zstd):
    rows = {
        target: {"type": "hsaco", "ordinal": number, "original_size": len(code)}
        for number, (target, code) in enumerate(codes.items())
    }
    if zstd:
        frames = [zstandard.compress(code) for code in codes.values()]
        body = struct.pack("<I", len(frames))
        body += b"".join(struct.pack("<I", len(frame)) + frame for frame in frames)
        scheme = {"compression_scheme": "zstd-per-kernel", "zstd_offset": 16}
        scheme["zstd_size"] = len(body)
    else:
        body, scheme = b"", {"compression_scheme": "none", "blobs": []}
        for code in codes.values():
            scheme["blobs"].append({"offset": 16 + len(body), "size": len(code)})
            body += code
    contents = msgpack.packb({"toc": {"lib/librocblas.so": rows}, **scheme})
    return b"KPAK" + struct.pack("<IQ", 1, 16 + len(body)) + body + contents
