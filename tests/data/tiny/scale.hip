#include <hip/hip_runtime.h>

#include <cstdio>

__global__ void scale(float *values, float factor) { values[threadIdx.x] *= factor; }

extern "C" int tiny_devices() {
    int count = 0;
    return hipGetDeviceCount(&count) == hipSuccess ? count : 0;
}

// Like ggml, it uses every GPU that it sees. It prints each one's PCI address, and 6 times 7.
extern "C" void tiny_compute() {
    for (int device = 0; device < tiny_devices(); device++) {
        char address[16] = "";
        float value = 6, *on_card = nullptr;
        (void)hipSetDevice(device);
        (void)hipDeviceGetPCIBusId(address, sizeof address, device);
        (void)hipMalloc(&on_card, sizeof value);
        (void)hipMemcpy(on_card, &value, sizeof value, hipMemcpyHostToDevice);
        scale<<<1, 1>>>(on_card, 7);
        (void)hipMemcpy(&value, on_card, sizeof value, hipMemcpyDeviceToHost);
        std::printf("%s=%g\n", address, value);
    }
}
