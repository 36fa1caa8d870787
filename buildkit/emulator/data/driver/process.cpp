#include "process.h"

#include <pthread.h>

namespace driver {

Process& Process::Get() {
  static Process* current = [] {
    pthread_atfork(nullptr, nullptr, [] { current = new Process; });
    return new Process;
  }();
  return *current;
}

}  // namespace driver
