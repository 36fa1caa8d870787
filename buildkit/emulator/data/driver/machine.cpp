#include "machine.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <atomic>
#include <cinttypes>
#include <cstdio>
#include <map>
#include <string>

#include "paths.h"

namespace driver {
namespace {

constexpr unsigned kDrmMajor = 226;
constexpr unsigned kKfdMajor = 235;  // the kernel hands out any free number

std::atomic<const Machine*> loaded;

// The one number in a file, in decimal or with 0x. Zero if there is no such file.
uint64_t ReadNumber(const std::string& path) {
  int64_t number = 0;
  if (FILE* file = std::fopen(path.c_str(), "re")) {
    if (std::fscanf(file, "%" SCNi64, &number) != 1) number = 0;
    std::fclose(file);
  }
  return number;
}

std::map<std::string, uint64_t> ReadProperties(const std::string& path) {
  std::map<std::string, uint64_t> properties;
  if (FILE* file = std::fopen(path.c_str(), "re")) {
    char name[64];
    for (uint64_t value; std::fscanf(file, "%63s %" SCNu64, name, &value) == 2;) {
      properties[name] = value;
    }
    std::fclose(file);
  }
  return properties;
}

std::string RenderName(uint32_t minor) { return "renderD" + std::to_string(minor); }

Card ReadCard(const std::string& node) {
  auto properties = ReadProperties(node + "/properties");
  const auto narrow = [&](const char* name) { return static_cast<uint32_t>(properties[name]); };
  const std::string device = "/sys/class/drm/" + RenderName(narrow("drm_render_minor")) + "/device";
  return {
      .gpu_id = static_cast<uint32_t>(ReadNumber(node + "/gpu_id")),
      .target_version = narrow("gfx_target_version"),
      .device_id = narrow("device_id"),
      .pci_revision = static_cast<uint32_t>(ReadNumber(device + "/revision")),
      .render_minor = narrow("drm_render_minor"),
      .shader_engines = narrow("array_count"),
      .compute_units = narrow("simd_count") / std::max(narrow("simd_per_cu"), 1u),
      .memory_bytes = ReadProperties(node + "/mem_banks/0/properties")["size_in_bytes"],
  };
}

}  // namespace

const Machine& Machine::Get() {
  static const Machine* const machine = loaded = new Machine;
  return *machine;
}

const Machine* Machine::IfLoaded() { return loaded; }

Machine::Machine() : time_limit_(ReadNumber("/sys/module/amdgpu/parameters/lockup_timeout")) {
  for (int number = 0;; ++number) {
    const std::string node = "/sys/class/kfd/kfd/topology/nodes/" + std::to_string(number);
    if (access(node.c_str(), F_OK) != 0) break;
    if (const Card card = ReadCard(node); card.gpu_id) cards_.push_back(card);
  }
  AddNode("/dev/kfd", makedev(kKfdMajor, 0), nullptr);
  for (const Card& card : cards_) {
    const std::string path = "/dev/dri/" + RenderName(card.render_minor);
    AddNode(path.c_str(), makedev(kDrmMajor, card.render_minor), &card);
  }
}

// Here and below the kernel is asked directly, because our own stat comes back to this class.
void Machine::AddNode(const char* path, dev_t number, const Card* card) {
  const HostPath file(path);
  struct stat status;
  if (syscall(SYS_newfstatat, AT_FDCWD, static_cast<const char*>(file), &status, 0) == 0) {
    nodes_.push_back({status.st_dev, status.st_ino, number, card});
  }
}

const Card* Machine::CardWithId(uint32_t gpu_id) const {
  for (const Card& card : cards_) {
    if (card.gpu_id == gpu_id) return &card;
  }
  return nullptr;
}

const Node* Machine::NodeAt(dev_t filesystem, ino_t inode) const {
  for (const Node& node : nodes_) {
    if (node.filesystem == filesystem && node.inode == inode) return &node;
  }
  return nullptr;
}

const Node* Machine::NodeOf(int descriptor) const {
  struct stat status;
  if (syscall(SYS_fstat, descriptor, &status) != 0) return nullptr;
  return NodeAt(status.st_dev, status.st_ino);
}

}  // namespace driver
