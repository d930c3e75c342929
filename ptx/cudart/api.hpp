// The stand-in for CUDA's runtime is written against its ABI, so that it builds without the toolkit.
#pragma once

#include "ptx/device/device.hpp"

#define CUDA_EXPORT extern "C" [[gnu::visibility("default")]]

/// Begins the definition of a function of the runtime.
#define CUDA_API(name) CUDA_EXPORT conformance::ptx::Status name

/// For one that uses a stream. A program built for per-thread default streams calls it by other names. All
/// its arguments travel in integer registers and on the stack, so twelve words pass any of them on.
#define CUDA_STREAM_API(name)                                                                 \
  extern "C" conformance::ptx::Status name##_by_words(CUDA_WORDS(std::uintptr_t)) asm(#name); \
  CUDA_API(name##_ptsz)(CUDA_WORDS(std::uintptr_t)) {                                         \
    const conformance::ptx::PerThreadDefault scope;                                           \
    return name##_by_words(CUDA_WORDS());                                                     \
  }                                                                                           \
  asm(".globl " #name "_ptds\n.set " #name "_ptds, " #name "_ptsz");                          \
  CUDA_API(name)
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define CUDA_WORDS(type) \
  type a, type b, type c, type d, type e, type f, type g, type h, type i, type j, type k, type l

namespace conformance::ptx {

/// While it lasts, the null stream is this thread's own.
struct PerThreadDefault {
  PerThreadDefault();
  PerThreadDefault(const PerThreadDefault&) = delete;
  PerThreadDefault& operator=(const PerThreadDefault&) = delete;
  ~PerThreadDefault();
};
Stream& stream_of(Device& device, const void* handle);

Status answer(void (*work)(const void*, Device&), const void* data);
/// Does `work` under the device's lock. What it throws is the thread's last error, and a finding.
template <class Work>
Status answer(const Work& work) {
  return answer([](const void* data, Device& device) { (*static_cast<const Work*>(data))(device); }, &work);
}
/// For what the stand-in cannot do. Nothing runs after it, so it is never taken for a pass.
Status lacking(const char* what);

/// For a call such as cudaMalloc, which a capture forbids unless it or the thread is relaxed.
void forbid_unsafe_call(Device& device);

template <class T>
void give(T* to, std::type_identity_t<T> value) {
  require(to != nullptr, "the place for its result is null");
  *to = value;
}

/// The program's objects of one kind. No handle is used twice, so one that has been destroyed is known.
template <class T>
class Handles {
 public:
  /// `stale` is the cause of the error for any other handle.
  Handles(const char* stale, Status status) : stale_(stale), status_(status) {}

  void* add(T object) { return objects_.emplace(++last_, std::move(object)).first->first; }
  T& at(const void* handle) {
    const auto found = objects_.find(handle);
    require(found != objects_.end(), stale_, status_);
    return found->second;
  }
  void remove(const void* handle) {
    at(handle);
    objects_.erase(objects_.find(handle));
  }
  void clear() { objects_.clear(); }

 private:
  const char* stale_;
  Status status_;
  /// Far from any pointer, and from the handles of other kinds.
  char* last_ = reinterpret_cast<char*>(reinterpret_cast<std::uintptr_t>(this) << 16);
  std::map<void*, T, std::less<>> objects_;
};

Handles<Event>& events();

}  // namespace conformance::ptx
