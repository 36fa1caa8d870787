/* Under an explicit loader, a program that asks where it is hears the loader's path.
 * ggml would then miss its back ends, and llama-server's router would start the loader as a
 * server. Preloaded, this answers with the launcher's path instead.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

/* So that top, pkill and nvtop show the program too. */
__attribute__((constructor)) static void name_the_process(void) {
  const char* program = getenv("BUILDKIT_PROGRAM");
  if (program) prctl(PR_SET_NAME, basename(program));
}

ssize_t readlink(const char* path, char* buffer, size_t size) {
  const char* program = getenv("BUILDKIT_PROGRAM");
  if (!program || strcmp(path, "/proc/self/exe") != 0) {
    return readlinkat(AT_FDCWD, path, buffer, size);
  }
  size_t length = strnlen(program, size);
  memcpy(buffer, program, length);
  return length;
}

/* What readlink becomes under _FORTIFY_SOURCE. */
ssize_t __readlink_chk(const char* path, char* buffer, size_t size, size_t capacity) {
  return readlink(path, buffer, size < capacity ? size : capacity);
}
