"""The checks of flash-attention. Its operators take only GPU tensors; the functions below, any."""

import os
import sys

import harness
import launching
from harness import NotHereError, WrongError

# Head size, masking and type. The two kinds of mask have different backward kernels.
CASES = ((128, True, "float16"), (64, False, "float16"))
WITH_BFLOAT16 = (*CASES, (128, True, "bfloat16"))  # which the interpreter lacks
# More than one block of every kernel, and not a whole number of them. Two heads share a key.
LENGTH, HEADS, KEY_HEADS = 150, 2, 1
# Of the largest value. float16 resolves 1e-3, and bfloat16 8e-3.
TOLERANCE = {"float16": 5e-3, "bfloat16": 2e-2}

compiled = []


def imports(order):
    import flash_attn
    import torch

    triton = sys.modules.get("triton")
    beside = f" and Triton {triton.__version__}" if triton else ""
    return f"flash_attn {flash_attn.__version__} imports beside torch {torch.__version__}{beside}."


def interpreter(order):
    error = _compare(_beneath_the_operators, "cpu", CASES)
    return (
        f"In Triton's interpreter, on the CPU, outputs and gradients match torch's to {error:.0e}."
    )


def attention(order):
    error = _compare(_as_users_do, harness.gpu(order["target"]), WITH_BFLOAT16)
    return f"On {order['target']}, outputs and gradients match torch's to {error:.0e}."


def emulated(order):
    import hip
    import triton

    arch, wave_size, _ = order["target"].split(":")
    kernels = launching.intercept(arch, int(wave_size), hip.Card(order["python_with_hip"]))
    error = _compare(_beneath_the_operators, "cpu", CASES[:1] if order["brief"] else WITH_BFLOAT16)
    return (
        f"The {len(kernels)} kernels that Triton {triton.__version__} compiles give outputs and "
        f"gradients that match torch's to {error:.0e}."
    )


def compiles(order):
    import triton

    arch, wave_size, _ = order["target"].split(":")
    kernels = launching.intercept(arch, int(wave_size))
    for head_size, causal, kind in WITH_BFLOAT16:
        _beneath_the_operators(*_inputs(head_size, kind, "cpu"), causal)
    for direction in ("fwd", "bwd"):
        if not any(direction in kernel.name and kernel.asm["hsaco"] for kernel in kernels):
            raise WrongError(f"No {direction} kernel was compiled.")
    compiled.extend(kernels)
    return f"Triton {triton.__version__} compiles all {len(kernels)} kernels for {arch}."


def shared_memory(order):
    if not compiled:
        raise NotHereError("The kernels did not compile.")
    arch, _, limit = order["target"].split(":")
    most, name = max((kernel.metadata.shared, kernel.name) for kernel in compiled)
    if most > int(limit):
        raise WrongError(
            f"{name} needs {most:,} bytes of shared memory, and {arch} has {int(limit):,}."
        )
    return f"The kernels need at most {most:,} of {arch}'s {int(limit):,} bytes."


def _inputs(head_size, kind, device):
    """Queries, keys, values and the gradient of the output."""
    import torch

    generator = torch.Generator().manual_seed(head_size)
    shapes = [(1, LENGTH, heads, head_size) for heads in (HEADS, KEY_HEADS, KEY_HEADS, HEADS)]
    dtype = getattr(torch, kind)
    return [torch.randn(shape, generator=generator).to(device, dtype) for shape in shapes]


def _beneath_the_operators(q, k, v, gradient, causal):
    import torch
    from flash_attn.flash_attn_interface import flash_attn_gpu

    settings = (None, 0.0, q.shape[-1] ** -0.5, causal, -1, -1, 0.0)
    out, sums, *_ = flash_attn_gpu.fwd(q, k, v, None, *settings, False, None)
    gradients = [torch.empty_like(tensor) for tensor in (q, k, v)]
    flash_attn_gpu.bwd(gradient, q, k, v, out, sums, *gradients, *settings, False, None, None)
    return out, *gradients


def _as_users_do(q, k, v, gradient, causal):
    from flash_attn import flash_attn_func

    return _with_gradients(lambda *qkv: flash_attn_func(*qkv, causal=causal), q, k, v, gradient)


def _reference(q, k, v, gradient, causal):
    from torch.nn.functional import scaled_dot_product_attention

    def attend(*qkv):
        by_head = [tensor.expand(-1, -1, HEADS, -1).transpose(1, 2) for tensor in qkv]
        return scaled_dot_product_attention(*by_head, is_causal=causal).transpose(1, 2)

    return _with_gradients(attend, *(tensor.cpu().double() for tensor in (q, k, v, gradient)))


def _with_gradients(attend, q, k, v, gradient):
    import torch

    leaves = [tensor.detach().requires_grad_() for tensor in (q, k, v)]
    out = attend(*leaves)
    return out.detach(), *torch.autograd.grad(out, leaves, gradient)


def _compare(attend, device, cases):
    worst = 0.0
    for head_size, causal, kind in cases:
        inputs = _inputs(head_size, kind, device)
        results = zip(attend(*inputs, causal), _reference(*inputs, causal))  # noqa: B905 (3.9)
        for name, (found, right) in zip(("output", "dq", "dk", "dv"), results):  # noqa: B905
            error = float((found.cpu() - right).abs().max() / right.abs().max())
            if not error < TOLERANCE[kind]:
                raise WrongError(
                    f"For {kind} heads of {head_size}, {name} differs from torch's by {error:.0e}."
                )
            worst = max(worst, error)
    return worst


if __name__ == "__main__":
    if "interpreter" in harness.read_order()["checks"]:
        os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported
    checks = {
        "import": imports,
        "interpreter": interpreter,
        "compile": compiles,
        "shared-memory": shared_memory,
        "attention": attention,
        "kernels": emulated,
    }
    harness.main(checks)
