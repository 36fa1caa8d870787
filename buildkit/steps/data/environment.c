/* Part of the launcher, and a library for Python bindings, which have no launcher.
 * buildkit/gpu/environment.py explains why HIP is so easily upset, and defines FOR_THE_COMPILER.
 */
#define _GNU_SOURCE
#include "environment.h"

#include <ctype.h>
#include <inttypes.h>
#include <libgen.h>
#include <sys/statvfs.h>

#include "text.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define OVERRIDE "HSA_OVERRIDE_GFX_VERSION"
#define MOST_NODES 64
#define ROOM_FOR_A_COMPILE (16 << 20)

struct gpus {
  const char* all;
  const char* ours; /* as ROCR_VISIBLE_DEVICES takes them */
  int count, others;
  const char* missing_device; /* of a GPU that would be ours */
};

static bool is_among(const char* versions, long version) {
  return strstr(text(" %s ", versions), text(" %ld ", version));
}

/* An unprivileged container can read the driver's list of all the host's cards. */
static const char* missing_device(const char* properties) {
  if (variable("BUILDKIT_KFD_NODES", NULL)) return NULL;
  const char* render = text("/dev/dri/renderD%s", setting(properties, "drm_render_minor"));
  return !exists("/dev/kfd") ? "/dev/kfd" : !exists(render) ? render : NULL;
}

/* Counts as ROCr does, which stops reading ROCR_VISIBLE_DEVICES at a GPU that it does not know. */
static struct gpus find_gpus(const char* versions) {
  const char* nodes = variable("BUILDKIT_KFD_NODES", "/sys/class/kfd/kfd/topology/nodes");
  struct gpus gpus = {.all = ""};
  for (int node = 0; exists(text("%s/%d", nodes, node)); node++) {
    const char* properties = text("%s/%d/properties", nodes, node);
    long version = atol(setting(properties, "gfx_target_version"));
    if (version == 0) continue; /* a CPU, or a GPU that this container may not even read */
    const char* missing = missing_device(properties);
    if (missing) {
      if (is_among(versions, version)) gpus.missing_device = missing;
      continue;
    }
    uint64_t id = strtoull(setting(properties, "unique_id"), NULL, 10);
    const char* name = id ? text("GPU-%016" PRIx64, id) : text("%d", gpus.count);
    gpus.all = text("%s %s", gpus.all, name);
    if (is_among(versions, version)) {
      gpus.ours = gpus.ours ? text("%s,%s", gpus.ours, name) : name;
    } else {
      gpus.others++;
    }
    gpus.count++;
  }
  return gpus;
}

/* An override is kept only if it makes a card pose as one of our targets. */
static bool keep_override(const char* name, const char* versions) {
  unsigned major, minor, step;
  char more;
  if (sscanf(variable(name, ""), "%2u.%2u.%2u%c", &major, &minor, &step, &more) == 3 &&
      is_among(versions, major * 10000 + minor * 100 + step)) {
    return true;
  }
  unsetenv(name);
  return false;
}

static bool keep_overrides(const char* versions) {
  bool any = keep_override(OVERRIDE, versions);
  for (int node = 0; node < MOST_NODES; node++) {
    any |= keep_override(text(OVERRIDE "_%d", node), versions);
  }
  return any;
}

/* A trial, since permissions say nothing of a file system such as /proc. */
static bool can_write(const char* folder) {
  struct statvfs space;
  char* trial = text("%s/buildkit-XXXXXX", folder);
  if (!mkdtemp(trial)) return false;
  rmdir(trial);
  /* A file system without a size limit reports no blocks at all. */
  return statvfs(folder, &space) != 0 || space.f_blocks == 0 ||
         space.f_bavail * space.f_frsize >= ROOM_FOR_A_COMPILE;
}

static void drop_what_would_crash_hip(void) {
  const char* names[] = {FOR_THE_COMPILER};
  for (size_t i = 0; i < COUNT(names); i++) unsetenv(names[i]);
  const char* epoch = variable("SOURCE_DATE_EPOCH", "none");
  if (epoch[strspn(epoch, "0123456789")]) unsetenv("SOURCE_DATE_EPOCH");
  const char* log = variable("AMD_LOG_LEVEL_FILE", NULL);
  if (log && !can_write(dirname(strdup(log)))) unsetenv("AMD_LOG_LEVEL_FILE");
}

static const char* llvms_temporary_folder(void) {
  const char* names[] = {"TMPDIR", "TMP", "TEMP", "TEMPDIR"};
  for (size_t i = 0; i < COUNT(names); i++) {
    if (getenv(names[i])) return variable(names[i], ".");
  }
  return "/tmp";
}

/* LLVM puts a random digit in the place of each % in a temporary file's path. */
static bool suits_llvm(const char* folder) { return !strchr(folder, '%') && can_write(folder); }

static bool provide_temporary_folder(void) {
  if (suits_llvm(llvms_temporary_folder())) return true;
  const char* spares[] = {"/tmp", "/var/tmp", "/dev/shm", variable("XDG_RUNTIME_DIR", NULL),
                          variable("HOME", NULL)};
  for (size_t i = 0; i < COUNT(spares); i++) {
    if (spares[i] && suits_llvm(spares[i])) return setenv("TMPDIR", spares[i], true) == 0;
  }
  return false;
}

static const char* without_gpu(const char* why) {
  setenv("ROCR_VISIBLE_DEVICES", "-1", true);
  return text("%s Using the CPU.", why);
}

/* A list that begins with the host's name for a card may hide all of a container's. */
static const char* check_choice(const char* name, const struct gpus* gpus) {
  const char* list = getenv(name);
  const char* first = strndup(list, strcspn(list, ", "));
  const bool is_unknown = strncasecmp(first, "GPU-", 4) == 0
                              ? !strcasestr(gpus->all, first)
                              : isdigit((unsigned char)*first) && atol(first) >= gpus->count;
  if (gpus->count == 0 || !is_unknown) return NULL;
  return text("%s=%s begins with a GPU that is not here (they count from 0). Using the CPU.", name,
              list);
}

const char* buildkit_prepare_environment(const char* targets, const char* versions) {
  drop_what_would_crash_hip();
  const bool posing = keep_overrides(versions);
  const struct gpus gpus = find_gpus(versions);
  if (!gpus.ours && gpus.missing_device && !posing) {
    return without_gpu(
        text("The driver lists a card for this build, but %s is missing. "
             "A container must be given it.",
             gpus.missing_device));
  }
  if (gpus.count > 0 && !provide_temporary_folder()) {
    return without_gpu(
        text("HIP needs a temporary folder, and neither %s nor any usual one can be "
             "written to. Set TMPDIR to one that can.",
             llvms_temporary_folder()));
  }
  const char* choices[] = {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"};
  for (size_t i = 0; i < COUNT(choices); i++) {
    if (getenv(choices[i])) return check_choice(choices[i], &gpus);
  }
  /* HIP stops loading at a GPU that it has no code for, and ggml uses every GPU that it sees. */
  if (gpus.others == 0 || (posing && !gpus.ours)) return NULL;
  if (!gpus.ours) {
    return without_gpu(text("This build is for %s, and no such GPU is here.", targets));
  }
  setenv("ROCR_VISIBLE_DEVICES", gpus.ours, true);
  return NULL;
}
