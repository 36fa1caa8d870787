// The shape of csrc/ops.hip before 0.50, as far as the patch and the int8 product depend on it.
// clang-format off
#include <hip/hip_runtime.h>
#include <hipblaslt/hipblaslt.h>
#include <rocblas/rocblas.h>

enum { ERR_NOT_IMPLEMENTED = 100 };

__global__ void clear(hip_bfloat16* values) { values[threadIdx.x] = hip_bfloat16(0.f); }

template <int DTYPE_OUT> int igemmlt(
  hipblasLtHandle_t ltHandle, int m, int n, int k, const int8_t* A, const int8_t* B, void* C,
  int lda, int ldb, int ldc,
  hipStream_t stream
) {
#ifdef NO_HIPBLASLT
	return ERR_NOT_IMPLEMENTED;
#else
#error hipBLASLt would be called here
#endif
}

using hipsparseSpMatDescr_t = void*;
void sparse_product() {
#ifdef NO_HIPBLASLT
#else

  hipsparseSpMatDescr_t descA;
#endif
  (void)descA;
}

extern "C" rocblas_handle* get_context() {
  static rocblas_handle handle;
  rocblas_create_handle(&handle);
  return &handle;
}

extern "C" int cigemmlt_32(rocblas_handle* context, int m, int n, int k, const int8_t* A, const int8_t* B,
                           void* C, float*, int lda, int ldb, int ldc, hipStream_t stream) {
  return igemmlt<32>(*context, m, n, k, A, B, C, lda, ldb, ldc, stream);
}
