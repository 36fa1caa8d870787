// Events: how a card interrupts the host, and how the host sleeps until it does.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <vector>

#include "activity.h"
#include "kfd_abi.h"

namespace driver {

// Each method returns 0 or a negated errno.
class Events {
 public:
  explicit Events(Activity& activity) : activity_(activity) {}

  int Create(kfd::CreateEvent& request);
  int Destroy(const kfd::EventId& request);
  int Set(const kfd::EventId& request);
  int Reset(const kfd::EventId& request);
  int Wait(kfd::WaitEvents& request);

 private:
  struct Event {
    bool is_signal;
    bool auto_reset;
    bool is_set = false;
    uint64_t age = 1;  // grows each time that it is set, so that no waiter misses one
    std::vector<std::condition_variable*> waiters{};
    uint64_t serial;  // tells it from a later event with the same id
  };

  Activity& activity_;
  std::mutex mutex_;
  std::map<uint32_t, Event> events_;
  uint64_t created_ = 0;
};

}  // namespace driver
