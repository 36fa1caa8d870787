// Runs ggml's real dispatch code over many shapes, on a stand-in card that computes nothing.
//
//     sweep LIBGGML_HIP TARGET
//
// Prints each kernel that was launched, then the number and a hash of all launches.
#include <dlfcn.h>
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <hip/hip_runtime_api.h>

#include <cstdio>
#include <cstring>
#include <set>
#include <string>
#include <unordered_map>

static const char *target;
static std::unordered_map<const void *, const char *> registered;
static std::set<std::string> launched;
static size_t launches, launches_hash;
static struct { dim3 grid, block; size_t shared; hipStream_t stream; } pending;

#define SUCCEEDS(name) int name##_stand_in() __asm__(#name); int name##_stand_in() { return 0; }
SUCCEEDS(__hipRegisterFatBinary) SUCCEEDS(__hipUnregisterFatBinary) SUCCEEDS(__hipRegisterVar)
SUCCEEDS(hipSetDevice) SUCCEEDS(hipDeviceGetAttribute) SUCCEEDS(hipGetLastError) SUCCEEDS(hipFree)
SUCCEEDS(hipMemset) SUCCEEDS(hipMemsetAsync) SUCCEEDS(hipMemcpyAsync) SUCCEEDS(hipMemcpy2DAsync)
SUCCEEDS(hipStreamCreateWithFlags) SUCCEEDS(hipStreamSynchronize) SUCCEEDS(hipFuncSetAttribute)
SUCCEEDS(hipblasCreate) SUCCEEDS(hipblasSetStream) SUCCEEDS(hipblasSgemm) SUCCEEDS(hipblasGemmEx)
SUCCEEDS(hipblasGemmBatchedEx) SUCCEEDS(hipblasGemmStridedBatchedEx)

extern "C" {
void __hipRegisterFunction(void **, const void *handle, char *, const char *name) {
    registered[handle] = name;
}
hipError_t __hipPushCallConfiguration(dim3 grid, dim3 block, size_t shared, hipStream_t stream) {
    pending = {grid, block, shared, stream};
    return hipSuccess;
}
hipError_t __hipPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, hipStream_t *stream) {
    *grid = pending.grid, *block = pending.block, *shared = pending.shared, *stream = pending.stream;
    return hipSuccess;
}
hipError_t hipLaunchKernel(const void *handle, dim3 grid, dim3 block, void **, size_t shared, hipStream_t) {
    const std::string name = registered.at(handle);
    const size_t parts[] = {std::hash<std::string>()(name), grid.x, grid.y, grid.z, block.x, block.y, block.z, shared};
    for (size_t part : parts) launches_hash = launches_hash * 1000003 + part;
    launched.insert(name);
    launches++;
    return hipSuccess;
}
hipError_t hipGetDeviceCount(int *count) { *count = 1; return hipSuccess; }
hipError_t hipGetDevice(int *device) { *device = 0; return hipSuccess; }
hipError_t hipDeviceGetPCIBusId(char *id, int, int) { strcpy(id, "0000:03:00.0"); return hipSuccess; }
hipError_t hipGetDeviceProperties(hipDeviceProp_t *card, int) {
    *card = {};
    strcpy(card->name, "stand-in");
    strcpy(card->gcnArchName, target);
    card->totalGlobalMem = 32ul << 30, card->sharedMemPerBlock = 64 << 10;
    card->warpSize = 64, card->multiProcessorCount = 60;
    return hipSuccess;
}
hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *, int, size_t) {
    *blocks = 2;
    return hipSuccess;
}
hipError_t hipMalloc(void **address, size_t size) {  // never read or written
    static uintptr_t next = 1ul << 48;
    *address = (void *) next;
    next += GGML_PAD(size + 1, 4096);
    return hipSuccess;
}
}

static ggml_backend_t backend;

template <typename MakeOperation>
static void run(MakeOperation make) {
    ggml_context *context = ggml_init({16 * ggml_tensor_overhead() + ggml_graph_overhead_custom(16, false), nullptr, true});
    ggml_tensor *result = make(context);
    if (ggml_backend_supports_op(backend, result)) {
        ggml_cgraph *graph = ggml_new_graph_custom(context, 16, false);
        ggml_build_forward_expand(graph, result);
        ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(context, backend);
        GGML_ASSERT(ggml_backend_graph_compute(backend, graph) == GGML_STATUS_SUCCESS);
        ggml_backend_buffer_free(buffer);
    }
    ggml_free(context);
}

static void attention() {
    enum { USUAL, UNPADDED, NO_MASK, MASK_PER_HEAD, ALIBI, SOFTCAP, SPARSE, VARIANTS };
    for (int dk : {40, 64, 72, 80, 96, 112, 128, 192, 256, 320, 512, 576})
    for (int queries : {1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129})
    for (int gqa : {1, 2, 3, 4, 5, 6, 8, 12, 16, 20, 24, 32})
    for (int variant = 0; variant < VARIANTS; variant++)
    for (ggml_type type : {GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0}) {
        const bool upstream_aborts = (dk == 512 && gqa % 2) || (dk == 576 && gqa % 4);
        if (upstream_aborts || dk % ggml_blck_size(type)) continue;
        const int dv = dk == 192 || dk == 320 || dk == 576 ? dk - 64 : dk;
        const int keys = variant == UNPADDED ? 4104 : 4096;
        run([&](ggml_context *c) {
            ggml_tensor *q = ggml_new_tensor_3d(c, GGML_TYPE_F32, dk, queries, gqa);
            ggml_tensor *k = ggml_new_tensor_2d(c, type, dk, keys);
            ggml_tensor *v = dk == 576 ? ggml_view_2d(c, k, dv, keys, k->nb[1], 0) : ggml_new_tensor_2d(c, type, dv, keys);
            ggml_tensor *mask = variant == NO_MASK ? nullptr
                : ggml_new_tensor_3d(c, GGML_TYPE_F16, keys, queries, variant == MASK_PER_HEAD ? gqa : 1);
            ggml_tensor *result = ggml_flash_attn_ext(c, q, k, v, mask, 1, variant == ALIBI ? 8 : 0, variant == SOFTCAP ? 30 : 0);
            if (variant == SPARSE) ggml_flash_attn_ext_set_n_kv_max(result, 512);
            return result;
        });
    }
}

static void products() {
    for (int number = 0; number < GGML_TYPE_COUNT; number++)
    for (int inner = 128; inner <= 1024; inner += 128)
    for (int rows : {128, 136, 3840})
    for (int columns = 1; columns <= 512; columns += columns < 16 ? 1 : columns < 136 ? 8 : 188)
    for (int experts : {0, 1, 128}) {
        const ggml_type type = ggml_type(number);
        const bool never_weights = type == GGML_TYPE_Q8_1 || type == GGML_TYPE_Q8_K;
        if (never_weights || !ggml_blck_size(type) || inner % ggml_blck_size(type)) continue;
        run([&](ggml_context *c) {
            ggml_tensor *weights = ggml_new_tensor_3d(c, type, inner, rows, experts ? experts : 1);
            if (!experts) return ggml_mul_mat(c, weights, ggml_new_tensor_2d(c, GGML_TYPE_F32, inner, columns));
            return ggml_mul_mat_id(c, weights, ggml_new_tensor_3d(c, GGML_TYPE_F32, inner, 1, columns),
                                   ggml_new_tensor_2d(c, GGML_TYPE_I32, 1, columns));
        });
    }
}

int main(int, char **argv) {
    target = argv[2];
    void *library = dlopen(argv[1], RTLD_LAZY);  // lazy: most of HIP is missing here
    if (!library) GGML_ABORT("%s", dlerror());
    ggml_backend_reg_t registry = ((ggml_backend_reg_t (*)()) dlsym(library, "ggml_backend_cuda_reg"))();
    backend = ggml_backend_dev_init(ggml_backend_reg_dev_get(registry, 0), nullptr);
    attention();
    products();
    for (const std::string &name : launched) puts(name.c_str());
    printf("%zu %zx\n", launches, launches_hash);
}
