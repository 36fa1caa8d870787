// The layouts are those of the kernel's drm.h and amdgpu_drm.h, which a toolchain need not have.

#include "drm.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <string_view>

#include "clock.h"
#include "report.h"

namespace driver {
namespace {

enum Request : unsigned { kVersion = 0x00, kAmdgpuInfo = 0x45 };
enum Query : uint32_t {
  kAccelerationWorks = 0x00,
  kEngineCount = 0x03,
  kReadRegister = 0x15,
  kDeviceInfo = 0x16,
};

constexpr uint32_t kAddressConfigurationRegister = 0x263e;
constexpr uint32_t kVegaFamily = 141;
constexpr uint32_t kRaphaelFamily = 149;

struct Text {
  size_t length;
  char* buffer;
};

struct VersionArguments {
  int major, minor, patch;
  Text name, date, description;
};

struct InfoArguments {
  void* answer;
  uint32_t answer_size;
  Query query;
  uint32_t register_offset, register_count;  // for kReadRegister
};

// The start of drm_amdgpu_info_device. What follows concerns graphics, and stays zero.
struct DeviceInfo {
  uint32_t device_id, chip_revision, external_revision, pci_revision, family;
  uint32_t shader_engines, arrays_per_engine, counter_kilohertz;
  uint64_t engine_kilohertz, memory_kilohertz;
  uint32_t compute_units, always_on_mask, compute_unit_bitmap[4][4];
  uint32_t render_pipe_mask, render_pipes, graphics_contexts, pcie_generation;
  uint64_t flags, lowest_address, highest_address;
  uint32_t address_alignment, fragment_size, page_size;
};
static_assert(offsetof(DeviceInfo, lowest_address) == 144);

// The caller asks twice: first for the lengths, then with buffers.
void Fill(Text& text, std::string_view value) {
  if (text.buffer) value.copy(text.buffer, text.length);
  text.length = value.size();
}

int Version(VersionArguments& version) {
  version.major = 3;
  version.minor = 54;  // Linux 6.6, as the version of KFD
  version.patch = 0;
  Fill(version.name, "amdgpu");
  Fill(version.date, "0");
  Fill(version.description, "buildkit's virtual card");
  return 0;
}

DeviceInfo Describe(const Card& card) {
  DeviceInfo info{};
  info.device_id = card.device_id;
  info.pci_revision = card.pci_revision;
  info.family = card.target_version < 100000 ? kVegaFamily : kRaphaelFamily;
  info.shader_engines = card.shader_engines;
  info.arrays_per_engine = 1;
  info.counter_kilohertz = kTicksPerSecond / 1000;
  info.compute_units = card.compute_units;
  info.lowest_address = 1ull << 21;
  info.highest_address = 1ull << 47;
  info.address_alignment = info.page_size = 4096;
  return info;
}

template <typename Value>
int Answer(const InfoArguments& info, const Value& value) {
  std::memset(info.answer, 0, info.answer_size);
  std::memcpy(info.answer, &value, std::min<size_t>(info.answer_size, sizeof value));
  return 0;
}

int Info(const Card& card, const InfoArguments& info) {
  switch (info.query) {
    case kAccelerationWorks:
      return Answer(info, uint32_t{1});
    case kEngineCount:
      return Answer(info, uint32_t{0});  // none takes work through the render node
    case kDeviceInfo:
      return Answer(info, Describe(card));
    case kReadRegister:
      if (info.register_offset == kAddressConfigurationRegister && info.register_count == 1) {
        return Answer(info, kAddressConfiguration);
      }
      return Refuse("register " + Hex(info.register_offset));
  }
  return Refuse("amdgpu query " + Hex(info.query));
}

}  // namespace

int ServeDrm(const Card& card, unsigned request, void* arguments) {
  switch (request) {
    case kVersion:
      return Version(*static_cast<VersionArguments*>(arguments));
    case kAmdgpuInfo:
      return Info(card, *static_cast<InfoArguments*>(arguments));
  }
  return Refuse("DRM request " + Hex(request));
}

}  // namespace driver
