"""Where things lie in an artifact that has programs. The launcher's source agrees with this."""

LAUNCHERS = "bin"
PROGRAMS = "libexec"
LIBRARIES = "lib"
LICENCES = "licences"
LAUNCHER_SETTINGS = "libexec/launcher.conf"

RUNTIME = "runtime"
RUNTIME_LIBRARIES = "runtime/lib"
RUNTIME_GLIBC = "runtime/glibc"
RUNTIME_TENSILE = "runtime/lib/rocblas/library"
RUNTIME_CARD_NAMES = "runtime/share/libdrm/amdgpu.ids"

LOADER = "ld-linux-x86-64.so.2"
GLIBC_LIBRARIES = (
    LOADER,
    "libanl.so.1",
    "libc.so.6",
    "libdl.so.2",
    "libm.so.6",
    "libmvec.so.1",
    "libpthread.so.0",
    "libresolv.so.2",
    "librt.so.1",
    "libutil.so.1",
)
"""These work only together, all of one version."""
