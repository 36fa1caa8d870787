#include <hip/hip_runtime.h>

__global__ void scale(float *values, float factor) { values[threadIdx.x] *= factor; }

extern "C" int tiny_devices() {
    int count = 0;
    return hipGetDeviceCount(&count) == hipSuccess ? count : 0;
}
