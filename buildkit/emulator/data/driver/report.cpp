#include "report.h"

#include <sysexits.h>
#include <unistd.h>

#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <mutex>
#include <set>

namespace driver {

void Stop(const std::string& reason) {
  // A check's last line of output names the case that it was running.
  if (ftrylockfile(stdout) == 0) std::fflush(stdout);
  dprintf(STDERR_FILENO, "\nvirtual card: stopped: %s\n", reason.c_str());
  _exit(EX_SOFTWARE);
}

int Refuse(const std::string& request) {
  static std::mutex mutex;
  static auto& said = *new std::set<std::string>;
  const std::lock_guard lock(mutex);
  if (said.insert(request).second) {
    dprintf(STDERR_FILENO, "virtual card: not served: %s\n", request.c_str());
  }
  return -EINVAL;
}

std::string Hex(uint64_t number) {
  char text[sizeof "0x0123456789abcdef"];
  std::snprintf(text, sizeof text, "0x%" PRIx64, number);
  return text;
}

}  // namespace driver
