// This follows the kernel's kfd_events.c in what a caller can observe.

#include "events.h"

#include <algorithm>
#include <cerrno>
#include <span>
#include <vector>

namespace driver {
namespace {

constexpr uint32_t kFirstOtherEvent = 1u << 30;
constexpr uint64_t kEventPageOffset = 2ull << 62;

}  // namespace

int Events::Create(kfd::CreateEvent& request) {
  const std::lock_guard lock(mutex_);
  const bool has_slot = request.type == kfd::kSignalEvent || request.type == kfd::kDebugEvent;
  uint32_t id = has_slot ? 1 : kFirstOtherEvent;
  for (auto taken = events_.find(id); taken != events_.end() && taken->first == id; ++taken) ++id;
  if (has_slot && id >= kfd::kSignalEventLimit) return -ENOSPC;
  events_[id] = {.is_signal = request.type == kfd::kSignalEvent,
                 .auto_reset = request.auto_reset != 0,
                 .serial = ++created_};
  request.event_id = request.trigger_data = id;
  request.slot = has_slot ? id : 0;
  request.page_offset = has_slot ? kEventPageOffset : 0;
  return 0;
}

int Events::Destroy(const kfd::EventId& request) {
  const std::lock_guard lock(mutex_);
  const auto found = events_.extract(request.event_id);
  if (!found) return -EINVAL;
  for (auto* waiter : found.mapped().waiters) waiter->notify_one();
  return 0;
}

int Events::Set(const kfd::EventId& request) {
  activity_.Notify();
  const std::lock_guard lock(mutex_);
  const auto found = events_.find(request.event_id);
  if (found == events_.end()) return -EINVAL;
  Event& event = found->second;
  event.is_set = !event.auto_reset || event.waiters.empty();
  ++event.age;
  for (auto* waiter : event.waiters) waiter->notify_one();
  return 0;
}

int Events::Reset(const kfd::EventId& request) {
  const std::lock_guard lock(mutex_);
  const auto found = events_.find(request.event_id);
  if (found == events_.end()) return -EINVAL;
  found->second.is_set = false;
  return 0;
}

int Events::Wait(kfd::WaitEvents& request) {
  struct Waiter {
    kfd::EventData& data;
    uint64_t serial;
    uint64_t age;
    bool was_set;
  };

  activity_.Notify();  // the caller has probably just rung a doorbell
  std::unique_lock lock(mutex_);
  const std::span wanted(request.events, request.count);
  request.result = kfd::kFailed;
  if (!std::ranges::all_of(wanted, [&](auto& data) { return events_.contains(data.event_id); })) {
    return -EINVAL;
  }
  std::condition_variable changed;
  std::vector<Waiter> waiters;
  for (kfd::EventData& data : wanted) {
    Event& event = events_.at(data.event_id);
    const bool missed = event.is_signal && data.last_age && data.last_age != event.age;
    waiters.push_back({data, event.serial, event.age, event.is_set || missed});
    event.is_set = event.is_set && !event.auto_reset;
    event.waiters.push_back(&changed);
  }

  const auto event_of = [&](const Waiter& waiter) -> Event* {
    const auto found = events_.find(waiter.data.event_id);
    return found != events_.end() && found->second.serial == waiter.serial ? &found->second
                                                                           : nullptr;
  };
  const auto is_woken = [&](const Waiter& waiter) {
    return waiter.was_set || event_of(waiter)->age != waiter.age;
  };
  const auto is_over = [&] {
    if (!std::ranges::all_of(waiters, event_of)) return true;
    return request.wait_for_all ? std::ranges::all_of(waiters, is_woken)
                                : std::ranges::any_of(waiters, is_woken);
  };
  if (request.milliseconds == kfd::kWaitForever) {
    changed.wait(lock, is_over);
  } else {
    changed.wait_for(lock, std::chrono::milliseconds(request.milliseconds), is_over);
  }

  const bool complete = is_over();
  int status = 0;
  for (Waiter& waiter : waiters) {
    Event* event = event_of(waiter);
    if (!event) {
      status = -EIO;  // destroyed meanwhile
      continue;
    }
    std::erase(event->waiters, &changed);
    if (complete && is_woken(waiter) && event->is_signal && waiter.data.last_age) {
      waiter.data.last_age = event->age;
    }
  }
  if (status == 0) request.result = complete ? kfd::kComplete : kfd::kTimedOut;
  return status;
}

}  // namespace driver
