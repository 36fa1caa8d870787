// All that the driver keeps for one process.
#pragma once

#include "activity.h"
#include "events.h"
#include "memory.h"
#include "queues.h"

namespace driver {

struct Process {
  // Never destroyed, since queues run until the very end. A forked child starts afresh, as it
  // does with the real driver.
  static Process& Get();

  Activity activity;
  Memory memory;
  Events events{activity};
  Queues queues{*this};
};

}  // namespace driver
