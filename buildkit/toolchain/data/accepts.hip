// The least that needs the HIP and C++ headers, the device libraries and both linkers.
#include <hip/hip_runtime.h>

__global__ void wave(float* cells) { cells[threadIdx.x] = sinf(cells[threadIdx.x]); }

int main() { wave<<<1, 1>>>(nullptr); }
