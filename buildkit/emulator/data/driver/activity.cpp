#include "activity.h"

#include <algorithm>

namespace driver {
namespace {

constexpr Clock::duration kShortestSleep = std::chrono::milliseconds(1);
constexpr Clock::duration kLongestSleep = std::chrono::milliseconds(25);

}  // namespace

void Activity::Notify() {
  {
    const std::lock_guard lock(mutex_);
    last_ = Clock::now();
  }
  happened_.notify_all();
}

bool Activity::Await(const std::function<bool()>& condition, Clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  while (!condition()) {
    const Clock::time_point now = Clock::now();
    if (now >= deadline) return false;
    const Clock::duration sleep = std::clamp((now - last_) / 2, kShortestSleep, kLongestSleep);
    happened_.wait_until(lock, std::min(now + sleep, deadline));
  }
  return true;
}

}  // namespace driver
