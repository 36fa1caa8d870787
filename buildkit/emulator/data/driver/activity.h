// Sleeping until a word in memory changes.
//
// Hardware sees a write to a doorbell or a signal at once. We cannot, so a sleeper looks again
// whenever something happens that may have come with such a write, and otherwise now and then:
// the more rarely, the longer all has been quiet.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

#include "clock.h"

namespace driver {

class Activity {
 public:
  // Wakes those whose condition now holds. So any thread may come to test a condition.
  void Notify();
  // Returns whether the condition came to hold before the deadline.
  bool Await(const std::function<bool()>& condition,
             Clock::time_point deadline = Clock::time_point::max());

 private:
  struct Sleeper {
    const std::function<bool()>& condition;
    std::condition_variable alarm{};
  };

  std::mutex mutex_;
  std::vector<Sleeper*> sleepers_;
  Clock::time_point last_ = Clock::now();
};

}  // namespace driver
