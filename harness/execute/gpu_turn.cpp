#include "harness/execute/gpu_turn.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "harness/support/process.hpp"

namespace conformance {
namespace {

using Mutexes = std::array<pthread_mutex_t, 64>;

/// Most turns are shorter than this, and a thread that has slept is slow to come back.
constexpr std::chrono::milliseconds spinning_time{5};

Mutexes& mapped(int file) {
  void* const shared = mmap(nullptr, sizeof(Mutexes), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (shared == MAP_FAILED)
    throw std::system_error(errno, std::generic_category(), "cannot share the GPU's lock");
  return *static_cast<Mutexes*>(shared);
}

int new_file() {
  const int file = memfd_create("conformance-turns", MFD_CLOEXEC);
  if (ftruncate(file, sizeof(Mutexes)) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot make the GPU's lock");
  pthread_mutexattr_t kind;
  pthread_mutexattr_init(&kind);
  pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
  for (pthread_mutex_t& own : mapped(file)) pthread_mutex_init(&own, &kind);
  return file;
}

}  // namespace

int GpuTurn::shared_file() {
  static const Descriptor file(new_file());
  return file.get();
}

void GpuTurn::join(int file, int gpu) {
  Mutexes& all = mapped(file);
  mutex_ = &all.at(static_cast<std::size_t>(gpu) % all.size());
}

void GpuTurn::take() {
  if (mutex_ == nullptr || std::exchange(is_held_, true)) return;
  const auto started = std::chrono::steady_clock::now();
  int answer = EBUSY;
  while (answer == EBUSY && std::chrono::steady_clock::now() < started + spinning_time) {
    answer = pthread_mutex_trylock(mutex_);
    if (answer == EBUSY) sched_yield();
  }
  if (answer == EBUSY) answer = pthread_mutex_lock(mutex_);
  if (answer == EOWNERDEAD) pthread_mutex_consistent(mutex_);
  waited_ += std::chrono::steady_clock::now() - started;
}

void GpuTurn::give_up() {
  if (std::exchange(is_held_, false)) pthread_mutex_unlock(mutex_);
}

std::chrono::nanoseconds GpuTurn::take_time_waited() { return std::exchange(waited_, {}); }

}  // namespace conformance
