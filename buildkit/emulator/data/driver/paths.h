// Where the driver's files really lie: in the folder that buildkit wrote for this machine.
#pragma once

#include <climits>
#include <string_view>

namespace driver {

inline constexpr std::string_view kMachineVariable = "BUILDKIT_VIRTUAL_MACHINE";

// The folder, as the variable named it when the process started.
const char* MachineFolder();

// A path as the kernel is to be given it. This allocates nothing, so any caller may use it.
class HostPath {
 public:
  enum class Use { kOpen, kList };

  explicit HostPath(const char* path, Use use = Use::kOpen);
  HostPath(const HostPath&) = delete;

  operator const char*() const { return path_; }
  bool is_virtual() const { return path_ == moved_; }

 private:
  const char* path_;
  char moved_[PATH_MAX + 1];
};

}  // namespace driver
