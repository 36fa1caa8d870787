"""Runs the int8 check over bitsandbytes' GPU code path, with CPU tensors and rocm_on_cpu.c.

Arguments: the stand-in for hipBLAS, the library, and whether hipBLAS `works` or `refuses`.
"""

import ctypes
import sys

import bitsandbytes_probe
import torch
from bitsandbytes import cextension, functional

STREAM = 0x5150

hipblas = ctypes.CDLL(sys.argv[1])
refuses = sys.argv[3] == "refuses"
ctypes.c_int.in_dll(hipblas, "refuse_products").value = refuses
cextension.lib = functional.lib = cextension.CudaBNBNativeLibrary(ctypes.CDLL(sys.argv[2]))
torch._C._cuda_getCurrentRawStream = lambda device: STREAM
torch.cuda.current_device = lambda: 0
torch.cuda.set_device = lambda device: None

from bitsandbytes.backends.cuda import ops  # noqa: E402 (it binds the library set above)

functional.int8_linear_matmul = lambda a, b: ops._int8_linear_matmul_impl(
    a, b, torch.full((len(a), len(b)), 7, dtype=torch.int32)
)
print(bitsandbytes_probe.int8("cpu"))

used = ctypes.c_void_p.in_dll(hipblas, "stream_of_last_product").value
assert used == (None if refuses else STREAM), used
left = ctypes.c_void_p()
hipblas.hipblasGetStream(None, ctypes.byref(left))
assert left.value is None, "the handle was left on another stream"
