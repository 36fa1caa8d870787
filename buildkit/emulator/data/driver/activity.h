// Sleeping until a word in memory changes.
//
// Hardware sees a write to a doorbell or a signal at once. We cannot, so a sleeper looks again
// whenever something happens that may have come with such a write, and otherwise now and then:
// the more rarely, the longer all has been quiet.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>

#include "clock.h"

namespace driver {

class Activity {
 public:
  void Notify();
  // Returns whether the condition came to hold before the deadline.
  bool Await(const std::function<bool()>& condition,
             Clock::time_point deadline = Clock::time_point::max());

 private:
  std::mutex mutex_;
  std::condition_variable happened_;
  Clock::time_point last_ = Clock::now();
};

}  // namespace driver
