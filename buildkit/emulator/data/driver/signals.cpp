#include "signals.h"

#include "interpose.h"
#include "process.h"
#include "report.h"

namespace driver {

bool Holds(int64_t value, Condition condition, int64_t reference) {
  switch (condition) {
    case Condition::kEqual:
      return value == reference;
    case Condition::kNotEqual:
      return value != reference;
    case Condition::kLess:
      return value < reference;
    case Condition::kAtLeast:
      return value >= reference;
  }
  Stop("unknown condition " + Hex(static_cast<uint32_t>(condition)) + " in a wait for a signal");
}

// HIP asks the runtime to spin while it waits, which would take a core from the interpreter.
// Whether to spin is only a hint, so this sleeps instead.
extern "C" int64_t WaitForSignal(const Signal* signal, Condition condition, int64_t reference,
                                 uint64_t ticks, int /*hint*/) {
  int64_t value;
  const auto holds = [&] { return Holds(value = signal->value, condition, reference); };
  if (holds()) return value;
  constexpr uint64_t kForever = 1ull << 62;
  const auto deadline = Clock::now() + Clock::duration(std::min(ticks, kForever));
  Activity& activity = Process::Get().activity;
  activity.Notify();  // the caller has probably just rung a doorbell
  activity.Await(holds, deadline);
  return value;
}

EXPORT_AS(hsa_signal_wait_scacquire, WaitForSignal);
EXPORT_AS(hsa_signal_wait_relaxed, WaitForSignal);

}  // namespace driver
