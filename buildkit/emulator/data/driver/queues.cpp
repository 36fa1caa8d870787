#include "queues.h"

#include <pthread.h>

#include <cerrno>
#include <csignal>

#include "process.h"
#include "report.h"

namespace driver {
namespace {

constexpr uint32_t kMostQueues = 1024;  // as many as there are doorbells
constexpr uint64_t kDoorbellPageOffset = 3ull << 62;

std::atomic_ref<uint64_t> Word(uint64_t address) {
  return std::atomic_ref(*reinterpret_cast<uint64_t*>(address));
}

// The program's signal handlers do not expect to run on a card.
std::thread StartWithoutSignals(void (*serve)(const Queue&), const Queue& queue) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread server(serve, std::cref(queue));
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  pthread_setname_np(server.native_handle(), "virtual card");
  return server;
}

}  // namespace

bool Queue::Await(const std::function<bool()>& condition) const {
  process.activity.Await([&] { return closing || (!paused && condition()); });
  return !closing;
}

bool Queue::AwaitPacket(uint64_t position) const {
  return Await([&] { return Word(layout.write_pointer) > position; });
}

void Queue::AdvanceTo(uint64_t position) const { Word(layout.read_pointer) = position; }

uint64_t Queue::position() const { return Word(layout.read_pointer); }

int Queues::Create(kfd::CreateQueue& request) {
  const Card* card = Machine::Get().CardWithId(request.gpu_id);
  if (!card || !request.ring_bytes) return -EINVAL;
  const bool copies = request.type == kfd::kSdma || request.type == kfd::kSdmaOverXgmi;
  if (!copies && request.type != kfd::kAql) return Refuse("a queue of type " + Hex(request.type));

  const std::lock_guard lock(mutex_);
  uint32_t id = 0;
  while (queues_.contains(id)) ++id;
  if (id >= kMostQueues) return -ENOMEM;
  request.queue_id = id;
  request.doorbell_offset = kDoorbellPageOffset + id * sizeof(uint64_t);
  Served& served = queues_[id];
  served.queue.reset(new Queue{process_, *card, request});
  served.server = StartWithoutSignals(copies ? ServeSdma : ServeAql, *served.queue);
  return 0;
}

int Queues::Update(const kfd::UpdateQueue& request) {
  const std::lock_guard lock(mutex_);
  const auto found = queues_.find(request.queue_id);
  if (found == queues_.end()) return -EFAULT;
  Queue& queue = *found->second.queue;
  if (request.ring && request.ring != queue.layout.ring) return Refuse("moving a queue's ring");
  queue.paused = !request.ring || !request.percentage;
  return 0;
}

int Queues::Destroy(const kfd::QueueId& request) {
  std::unique_lock lock(mutex_);
  const auto found = queues_.extract(request.queue_id);
  lock.unlock();
  if (!found) return -EINVAL;
  found.mapped().queue->closing = true;
  process_.activity.Notify();
  found.mapped().server.join();
  return 0;
}

}  // namespace driver
