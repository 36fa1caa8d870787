// The two calls by which a program talks to an open device.

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "drm.h"
#include "interpose.h"
#include "kfd.h"
#include "machine.h"

namespace driver {
namespace {

constexpr unsigned kKfdRequests = 'K';
constexpr unsigned kDrmRequests = 'd';

const Node* NodeOf(int descriptor) {
  const Machine* machine = Machine::IfLoaded();
  return machine && descriptor >= 0 ? machine->NodeOf(descriptor) : nullptr;
}

}  // namespace

extern "C" {

int Control(int descriptor, unsigned long request, void* arguments) {
  const unsigned family = _IOC_TYPE(request);
  const Node* node =
      family == kKfdRequests || family == kDrmRequests ? NodeOf(descriptor) : nullptr;
  if (!node) return static_cast<int>(syscall(SYS_ioctl, descriptor, request, arguments));
  int result = -ENOTTY;
  if (family == kKfdRequests && !node->card) result = ServeKfd(_IOC_NR(request), arguments);
  if (family == kDrmRequests && node->card) {
    result = ServeDrm(*node->card, _IOC_NR(request), arguments);
  }
  if (result == 0) return 0;
  errno = -result;
  return -1;
}

void* Map(void* address, size_t size, int protection, int flags, int descriptor, off_t offset) {
  if (!(flags & MAP_ANONYMOUS) && NodeOf(descriptor)) {
    // An allocation got its pages when it was made, and the interpreter needs them accessible.
    if (flags & MAP_FIXED) return address;
    errno = ENODEV;
    return MAP_FAILED;
  }
  return reinterpret_cast<void*>(
      syscall(SYS_mmap, address, size, protection, flags, descriptor, offset));
}

}  // extern "C"

EXPORT_AS(ioctl, Control);
EXPORT_AS(mmap, Map);
EXPORT_AS(mmap64, Map);

}  // namespace driver
