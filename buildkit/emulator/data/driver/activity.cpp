#include "activity.h"

#include <algorithm>

namespace driver {
namespace {

constexpr Clock::duration kShortestSleep = std::chrono::milliseconds(5);
constexpr Clock::duration kLongestSleep = std::chrono::milliseconds(25);

}  // namespace

void Activity::Notify() {
  const std::lock_guard lock(mutex_);
  last_ = Clock::now();
  for (Sleeper* sleeper : sleepers_) {
    if (sleeper->condition()) sleeper->alarm.notify_one();
  }
}

bool Activity::Await(const std::function<bool()>& condition, Clock::time_point deadline) {
  if (condition()) return true;
  std::unique_lock lock(mutex_);
  Sleeper self{condition};
  while (!condition()) {
    const Clock::time_point now = Clock::now();
    if (now >= deadline) return false;
    const Clock::duration sleep = std::clamp((now - last_) / 2, kShortestSleep, kLongestSleep);
    sleepers_.push_back(&self);
    self.alarm.wait_until(lock, std::min(now + sleep, deadline));
    std::erase(sleepers_, &self);
  }
  return true;
}

}  // namespace driver
