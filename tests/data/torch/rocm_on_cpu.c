// Stands in for the card: hipBLAS' int8 product, as BLAS defines it, over the host's memory.
#include <hipblas/hipblas.h>
#include <stdint.h>
#include <stdlib.h>

static hipStream_t current;
hipStream_t stream_of_last_product;
int refuse_products;

hipblasStatus_t hipblasGetStream(hipblasHandle_t handle, hipStream_t *stream) {
    *stream = current;
    return HIPBLAS_STATUS_SUCCESS;
}

hipblasStatus_t hipblasSetStream(hipblasHandle_t handle, hipStream_t stream) {
    current = stream;
    return HIPBLAS_STATUS_SUCCESS;
}

hipblasStatus_t hipblasGemmEx(hipblasHandle_t handle, hipblasOperation_t op_a,
                              hipblasOperation_t op_b, int m, int n, int k, const void *alpha,
                              const void *a, hipblasDatatype_t a_type, int lda, const void *b,
                              hipblasDatatype_t b_type, int ldb, const void *beta, void *c,
                              hipblasDatatype_t c_type, int ldc, hipblasDatatype_t sum_type,
                              hipblasGemmAlgo_t algorithm) {
    if (refuse_products)
        return HIPBLAS_STATUS_NOT_SUPPORTED;
    const int plain_a = op_a == HIPBLAS_OP_N, plain_b = op_b == HIPBLAS_OP_N;
    if (a_type != HIPBLAS_R_8I || b_type != HIPBLAS_R_8I || c_type != HIPBLAS_R_32I ||
        sum_type != HIPBLAS_R_32I || lda < (plain_a ? m : k) || ldb < (plain_b ? k : n) || ldc < m)
        abort(); // an error would only send the caller to torch
    for (int row = 0; row < m; row++)
        for (int column = 0; column < n; column++) {
            int32_t sum = 0, *out = (int32_t *)c + row + column * ldc;
            for (int i = 0; i < k; i++)
                sum += ((const int8_t *)a)[plain_a ? row + i * lda : i + row * lda] *
                       ((const int8_t *)b)[plain_b ? i + column * ldb : column + i * ldb];
            *out = *(const int32_t *)alpha * sum + *(const int32_t *)beta * *out;
        }
    stream_of_last_product = current;
    return HIPBLAS_STATUS_SUCCESS;
}
