// The requests that the ROCm runtime makes of /dev/kfd.
#pragma once

namespace driver {

// Returns 0 or a negated errno.
int ServeKfd(unsigned request, void* arguments);

}  // namespace driver
