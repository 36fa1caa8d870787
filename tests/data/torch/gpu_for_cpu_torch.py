"""Makes bitsandbytes take its GPU code path for a CPU torch's tensors. Import it first.

Only torch's part is pretended: a tensor is copied to the card when its address is asked for, and
back after each call. The Python side, the library, hipBLAS and HIP are real.
"""

import ctypes
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import hip
import torch

stream = ctypes.c_void_p()
hip.call("hipStreamCreate", ctypes.byref(stream))
_on_card = {}


def _address_on_card(tensor):
    storage = tensor.untyped_storage()
    start = storage.data_ptr()
    if start not in _on_card:
        _on_card[start] = storage, hip.upload(ctypes.string_at(start, storage.nbytes()))
    return _on_card[start][1].value + tensor.storage_offset() * tensor.element_size()


class Library(ctypes.CDLL):
    def __getitem__(self, name):
        class Function(self._FuncPtr):
            _flags_, _restype_ = self._func_flags_, ctypes.c_int

            def __call__(self, *arguments):
                result = super().__call__(*arguments)
                while _on_card:
                    start, (storage, pointer) = _on_card.popitem()
                    ctypes.memmove(start, hip.download(pointer, storage.nbytes()), storage.nbytes())
                return result

        return Function((name, self))


sys.modules["bitsandbytes.backends.cpu.ops"] = ModuleType("no CPU back end")
import bitsandbytes  # noqa: E402
from bitsandbytes import _ops, cextension, functional  # noqa: E402

(_path,) = Path(bitsandbytes.__file__).parent.glob("libbitsandbytes_rocm*.so")
cextension.lib = functional.lib = cextension.CudaBNBNativeLibrary(Library(str(_path)))
_ops.register_kernel = lambda name, device, *function: torch.library.register_kernel(
    name, "cpu", *function
)
torch.Tensor.data_ptr = _address_on_card
torch.version.hip = "6.3"
torch._C._cuda_getCurrentRawStream = lambda device: stream.value
torch.cuda.current_device = lambda: 0
torch.cuda.set_device = lambda device: None
torch.cuda.get_device_properties = lambda device: SimpleNamespace(gcnArchName="gfx906")

import bitsandbytes.backends.cuda.ops  # noqa: E402 (it binds the library set above)
