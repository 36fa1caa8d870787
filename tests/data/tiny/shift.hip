#include <hip/hip_runtime.h>

__global__ void shift(float *values, float amount) { values[threadIdx.x] += amount; }
