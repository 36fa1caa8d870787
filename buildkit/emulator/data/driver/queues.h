// Queues: rings of packets that the runtime writes, each served by a thread of ours.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "kfd_abi.h"
#include "machine.h"

namespace driver {

struct Process;

struct Queue {
  // Sleeps until the condition holds. False if the queue is being destroyed.
  bool Await(const std::function<bool()>& condition) const;
  // Sleeps until the runtime has written past this position. False as above.
  bool AwaitPacket(uint64_t position) const;
  void AdvanceTo(uint64_t position) const;
  uint64_t position() const;

  Process& process;
  const Card& card;
  const kfd::CreateQueue layout;
  std::atomic<bool> paused = false;
  std::atomic<bool> closing = false;
};

// Each of these serves a queue until it is destroyed.
void ServeAql(const Queue& queue);   // kernels and barriers
void ServeSdma(const Queue& queue);  // copies

// Each method returns 0 or a negated errno.
class Queues {
 public:
  explicit Queues(Process& process) : process_(process) {}

  int Create(kfd::CreateQueue& request);
  int Update(const kfd::UpdateQueue& request);
  int Destroy(const kfd::QueueId& request);

 private:
  struct Served {
    std::unique_ptr<Queue> queue;
    std::thread server;
  };

  Process& process_;
  std::mutex mutex_;
  std::map<uint32_t, Served> queues_;
};

}  // namespace driver
