// Spreads a launch's workgroups over threads.
#include "dispatch.h"

#include <cfenv>
#include <thread>
#include <utility>

#include "compute_unit.h"

namespace isa {
namespace {

// Compute units are large, so they are kept from launch to launch.
class Pool {
 public:
  // Never destroyed, since a queue may still run while the program exits.
  static Pool& Get() {
    static Pool& pool = *new Pool;
    return pool;
  }

  std::unique_ptr<ComputeUnit> Take() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return std::make_unique_for_overwrite<ComputeUnit>();
    std::unique_ptr<ComputeUnit> unit = std::move(idle_.back());
    idle_.pop_back();
    return unit;
  }

  void Return(std::unique_ptr<ComputeUnit> unit) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(unit));
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<ComputeUnit>> idle_;
};

void CheckLimits(const DispatchPacket& packet) {
  const u16* size = packet.workgroup_size;
  const u64 items = u64{size[0]} * size[1] * size[2];
  if (items == 0 || items > kMaxWorkgroupSize) {
    Stop("the card has no workgroups of %u x %u x %u", size[0], size[1], size[2]);
  }
  if (packet.group_segment_size > kMaxLdsSize) {
    Stop("%u bytes of LDS are more than the card has", packet.group_segment_size);
  }
  if (packet.private_segment_size > kMaxPrivateSize) {
    Stop("%u bytes of scratch memory are more than a work-item has", packet.private_segment_size);
  }
}

class Dispatcher {
 public:
  explicit Dispatcher(const Launch& launch)
      : grid_{launch, *static_cast<const DispatchPacket*>(launch.packet)} {}

  std::optional<Fault> Run() {
    Memory memory(grid_.launch);
    const u64 descriptor = grid_.packet.kernel_object;
    CatchFault([&] {
      CheckLimits(grid_.packet);
      std::memcpy(&grid_.descriptor, memory.Checked(descriptor, sizeof(KernelDescriptor)),
                  sizeof(KernelDescriptor));
      grid_.program = Program::Of(grid_.launch.target, grid_.entry(), memory);
      grid_.workgroups = grid_.Workgroups(0) * grid_.Workgroups(1) * grid_.Workgroups(2);
      RunRounds();
    });
    if (!grid_.stopped) return std::nullopt;
    return Fault{KernelName(descriptor, memory), reason_};
  }

 private:
  template <class Action>
  void CatchFault(Action action) {
    try {
      action();
    } catch (const std::exception& fault) {
      if (!grid_.stopped.exchange(true)) reason_ = fault.what();
    }
  }

  // A round takes each workgroup to its end, or to the next barrier of the whole grid.
  void RunRounds() {
    do {
      resumed_ = std::exchange(waiting_, {});
      next_ = 0;
      Work(grid_.launch.threads);
    } while (!grid_.stopped && waiting_.size() == grid_.workgroups && !waiting_.empty());
    if (!waiting_.empty()) Stop("a workgroup ended while others waited for it at a barrier");
  }

  // Each thread starts the next while work is left, so that a short launch starts few. Workgroups
  // begin in order, as on the card: a kernel may wait for an earlier one's result.
  void Work(unsigned threads) {
    std::jthread helper;
    CatchFault([&] {
      u64 workgroup = next_++;
      if (threads > 1 && next_ < grid_.workgroups) {
        helper = std::jthread([=, this] { Work(threads - 1); });
      }
      std::fesetenv(FE_DFL_ENV);  // the program may have told its threads to flush denormals
      Memory memory(grid_.launch);
      std::unique_ptr<ComputeUnit> unit;
      for (; workgroup < grid_.workgroups && !grid_.stopped; workgroup = next_++) {
        if (resumed_.empty()) {
          if (!unit) unit = Pool::Get().Take();
          unit->Start(grid_, workgroup, memory);
        } else {
          unit = std::move(resumed_[workgroup]);
        }
        if (unit->Run(grid_, memory)) {
          const std::lock_guard lock(waiting_mutex_);
          waiting_.push_back(std::move(unit));
        }
      }
      if (unit) Pool::Get().Return(std::move(unit));
    });
  }

  Grid grid_;
  std::atomic<u64> next_ = 0;
  std::mutex waiting_mutex_;
  std::vector<std::unique_ptr<ComputeUnit>> waiting_, resumed_;
  std::string reason_;  // of the first fault
};

}  // namespace

std::optional<Fault> Dispatch(const Launch& launch) { return Dispatcher(launch).Run(); }

}  // namespace isa
