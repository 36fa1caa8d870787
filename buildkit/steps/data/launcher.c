/* Starts libexec/NAME for bin/NAME, on the artifact's own ROCm runtime and C library.
 *
 * A program names its loader by an absolute path, so a folder that can be moved has to start
 * the loader itself.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LOADER "ld-linux-x86-64.so.2"

static char *text(const char *format, ...) {
    va_list arguments;
    char *result;
    va_start(arguments, format);
    if (vasprintf(&result, format, arguments) < 0) abort();
    va_end(arguments);
    return result;
}

static bool exists(const char *path) { return access(path, F_OK) == 0; }

static const char *variable(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

/* The rest of the line that starts with `name` and a space, or "". */
static const char *setting(const char *path, const char *name) {
    const char *value = "";
    char *line = NULL;
    size_t capacity = 0, length = strlen(name);
    FILE *file = fopen(path, "r");
    while (file && getline(&line, &capacity, file) > 0) {
        if (strncmp(line, name, length) == 0 && line[length] == ' ') {
            value = strndup(line + length + 1, strcspn(line + length + 1, "\n"));
        }
    }
    if (file) fclose(file);
    return value;
}

/* ggml uses every GPU that it sees, and crashes on one that it has no code for. */
static void hide_other_gpus(const char *settings) {
    if (getenv("ROCR_VISIBLE_DEVICES") || getenv("HIP_VISIBLE_DEVICES") ||
        getenv("CUDA_VISIBLE_DEVICES")) {
        return;
    }
    const char *nodes = variable("BUILDKIT_KFD_NODES", "/sys/class/kfd/kfd/topology/nodes");
    const char *built_for = text(" %s ", setting(settings, "gfx_target_versions"));
    const char *visible = "";
    int gpus = 0, others = 0;
    for (int node = 0; exists(text("%s/%d", nodes, node)); node++) {
        const char *properties = text("%s/%d/properties", nodes, node);
        long version = atol(setting(properties, "gfx_target_version"));
        if (version == 0) continue; /* a CPU, or a GPU that this container may not use */
        uint64_t id = strtoull(setting(properties, "unique_id"), NULL, 10);
        if (strstr(built_for, text(" %ld ", version))) {
            const char *name = id ? text("GPU-%016" PRIx64, id) : text("%d", gpus);
            visible = *visible ? text("%s,%s", visible, name) : name;
        } else {
            others++;
        }
        gpus++;
    }
    if (others == 0) return;
    if (!*visible) {
        if (getenv("HSA_OVERRIDE_GFX_VERSION")) return; /* a card posing as one of our targets */
        fprintf(stderr, "warning: this build is for %s, and no such GPU is here. Using the CPU.\n",
                setting(settings, "targets"));
    }
    setenv("ROCR_VISIBLE_DEVICES", *visible ? visible : "-1", true);
}

static void point_at_bundled_data(const char *runtime) {
    /* Tensile files must be those of the bundled rocBLAS, whatever an old profile says. */
    setenv("ROCBLAS_TENSILE_LIBPATH", text("%s/lib/rocblas/library", runtime), true);
    setenv("ROCBLAS_USE_HIPBLASLT", "0", false);
    setenv("AMDGPU_ASIC_ID_TABLE_PATHS", text("%s/share/libdrm", runtime), false);
    /* The bundled OpenSSL knows only where Debian keeps its certificates. */
    const char *bundles[] = {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/cert.pem",
                             "/etc/ssl/ca-bundle.pem"};
    for (size_t i = 0; i < sizeof bundles / sizeof *bundles; i++) {
        if (exists(bundles[i])) setenv("SSL_CERT_FILE", bundles[i], false);
    }
}

int main(int argc, char **argv) {
    char *self = realpath("/proc/self/exe", NULL);
    if (!self) {
        perror("/proc/self/exe (is /proc mounted?)");
        return 127;
    }
    const char *name = strrchr(self, '/') + 1;
    const char *root = dirname(dirname(strdup(self)));
    const char *settings = text("%s/libexec/launcher.conf", root);
    const char *runtime = text("%s/runtime", root);
    if (!exists(runtime)) runtime = variable("BUILDKIT_RUNTIME", runtime);
    if (strpbrk(root, ":;") || strpbrk(runtime, ":;")) {
        fprintf(stderr, "%s: the loader cannot search a path with : or ; in it. Move %s.\n", name,
                root);
        return 127;
    }

    const char *loader = "/lib64/" LOADER;
    char *libraries;
    if (exists(runtime)) {
        libraries = text("%s/lib:%s/lib:%s/glibc", root, runtime, runtime);
        if (exists(text("%s/glibc/" LOADER, runtime))) loader = text("%s/glibc/" LOADER, runtime);
        point_at_bundled_data(runtime);
    } else {
        libraries = text("%s/lib:%s/lib:%s", root, variable("ROCM_PATH", root),
                         setting(settings, "system_libraries"));
        if (variable("LD_LIBRARY_PATH", NULL)) {
            libraries = text("%s:%s", getenv("LD_LIBRARY_PATH"), libraries);
        }
    }
    hide_other_gpus(settings);
    setenv("BUILDKIT_PROGRAM", self, true);

    char **command = calloc(argc + 12, sizeof *command), **next = command;
    if (variable("BUILDKIT_WRAPPER", NULL)) *next++ = getenv("BUILDKIT_WRAPPER");
    *next++ = text("%s", loader);
    *next++ = "--library-path";
    *next++ = libraries;
    *next++ = "--argv0";
    *next++ = argv[0];
    *next++ = "--preload";
    /* As ldd would, but with our loader, and with these further libraries loaded too. */
    const char *to_list = getenv("BUILDKIT_LIST_LIBRARIES");
    *next++ = text("libbuildkit-self.so %s", to_list ? to_list : "");
    if (to_list) *next++ = "--list";
    *next++ = text("%s/libexec/%s", root, name);
    memcpy(next, argv + 1, (argc - 1) * sizeof *argv);
    execvp(*command, command);
    fprintf(stderr, "%s: cannot start %s: %s\n", name, *command, strerror(errno));
    return 127;
}
