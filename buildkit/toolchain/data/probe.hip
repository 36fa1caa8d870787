// One kernel and one rocBLAS product on the first card in sight.
// Each stage is announced first, so that a crash shows where it happened.
#include <hip/hip_runtime.h>
#include <rocblas/rocblas.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

constexpr int kCardIsFull = 75;

static void stage(const char* name) {
  std::printf("stage: %s\n", name);
  std::fflush(stdout);
}

[[noreturn]] static void fail(const char* why) {
  std::fprintf(stderr, "%s\n", why);
  std::exit(1);
}

static void check(hipError_t status) {
  if (status == hipErrorOutOfMemory) std::exit(kCardIsFull);
  if (status != hipSuccess) fail(hipGetErrorString(status));
}

static void check(rocblas_status status) {
  if (status == rocblas_status_memory_error) std::exit(kCardIsFull);
  if (status != rocblas_status_success) fail(rocblas_status_to_string(status));
}

__global__ void count(float* cells) { cells[threadIdx.x] = threadIdx.x + 1.0f; }

static void expect(const float* on_card, const float (&wanted)[4]) {
  float found[4];
  check(hipMemcpy(found, on_card, sizeof found, hipMemcpyDeviceToHost));
  if (std::memcmp(found, wanted, sizeof found) != 0) fail("the card gave a wrong answer");
}

int main() {
  stage("device");
  int devices = 0;
  check(hipGetDeviceCount(&devices));

  stage("kernel");
  float* matrix;
  check(hipMalloc(&matrix, 8 * sizeof(float)));
  count<<<1, 4>>>(matrix);
  check(hipGetLastError());
  expect(matrix, {1, 2, 3, 4});

  stage("rocblas");
  rocblas_handle handle;
  check(rocblas_create_handle(&handle));
  const float one = 1, zero = 0;
  float* square = matrix + 4;
  check(rocblas_sgemm(handle, rocblas_operation_none, rocblas_operation_none, 2, 2, 2, &one, matrix,
                      2, matrix, 2, &zero, square, 2));
  expect(square, {7, 10, 15, 22});
  check(rocblas_destroy_handle(handle));
  check(hipFree(matrix));
}
