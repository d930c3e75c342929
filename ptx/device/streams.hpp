// Streams, events and captures. Work runs as soon as all that it follows has run, except on a held stream
// and for a callback, where it runs only when something waits for it. So work that is ordered after that
// stream's, but never joined, comes last. What CUDA promises of the order is kept apart from that, in clocks.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <thread>

#include "ptx/device/graph.hpp"

namespace conformance::ptx {

/// The value of cudaStreamPerThread.
inline void* const per_thread_stream = reinterpret_cast<void*>(2);

inline constexpr int highest_priority = -5;

struct Step {
  Task task;
  Moment moment;
  Stream* stream;
  std::vector<std::shared_ptr<Step>> after;
  bool is_done = false;
  bool is_needed = false;
};
using Steps = std::vector<std::shared_ptr<Step>>;

/// The values of cudaStreamCaptureMode.
enum class CaptureMode : int { global, of_thread, relaxed };

struct Capture {
  Stream* origin;
  std::uint64_t id;
  CaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  bool is_spoilt = false;
  bool has_ended = false;
  TaskGraph graph{};
};

struct Stream {
  std::uint64_t id = 0;
  /// Whether it is ordered against the legacy default stream.
  bool is_blocking = false;
  int priority = 0;
  bool is_held = false;
  /// Whether the host has waited for its work.
  bool was_awaited = false;
  /// What its next work follows.
  Steps last{};
  VectorClock clock{};
  Position latest{};
  /// Its own, and then those for the branches of graphs.
  std::vector<std::uint32_t> tracks{};
  std::shared_ptr<Capture> capture{};
  std::vector<std::size_t> last_captured{};
  /// The work of which the host has been told that it is not ready.
  VectorClock asked{};
};

struct Event {
  bool has_timing = true;
  Steps after{};
  VectorClock clock{};
  std::shared_ptr<Capture> capture{};
  std::vector<std::size_t> captured{};
  std::shared_ptr<std::chrono::steady_clock::time_point> time{};
  VectorClock asked{};
};

/// Its functions throw ApiError.
class Streams {
 public:
  /// `run` does a step's work.
  explicit Streams(std::function<void(const Step&)> run);

  Stream& create(bool is_blocking);
  void destroy(const void* handle);
  void destroy_all();
  /// Null and 1 are the legacy default stream.
  Stream& find(const void* handle);

  void submit(Stream& stream, Task task);
  void launch(TaskGraph& graph, Stream& stream);
  void record(Event& event, Stream& stream);
  void make_wait(Stream& stream, const Event& event);

  /// What the host is known to follow. All its threads count as one.
  const VectorClock& host() const { return host_; }
  /// What the stream's next work would follow.
  VectorClock clock_of(const Stream& stream) const;
  void finish(const Event& event);
  void finish(Stream& stream);
  void finish_all();
  bool has_pending() const { return !pending_.empty(); }
  /// For a program that seems to wait for a callback in a way that cannot be seen, such as on a condition
  /// variable. From now on callbacks run at once, and the host counts as following each.
  void trust_callbacks();

  bool is_capturing() const { return !captures_.empty(); }
  void begin_capture(Stream& stream, CaptureMode mode);
  TaskGraph end_capture(Stream& stream);
  /// For a call that CUDA forbids during a capture. It spoils that. With the calling thread's mode, it is one
  /// that only some captures forbid.
  void forbid_during_capture(std::optional<CaptureMode> own_mode);

 private:
  void run(const Step& step);
  Steps predecessors(Stream& stream);
  void finish(const Steps& steps);
  /// Returns the clock of all that follows it.
  VectorClock add(Stream& stream, const Task& task, const VectorClock& after, Position previous);
  void advance(Stream& stream, VectorClock clock);
  std::uint32_t new_track();

  std::function<void(const Step&)> run_;
  /// They are kept after they are destroyed, since their work may still be waiting.
  std::vector<std::unique_ptr<Stream>> all_;
  std::map<const void*, Stream*> handles_;
  Stream* legacy_ = nullptr;
  Steps pending_;
  std::vector<std::shared_ptr<Capture>> captures_;
  std::uint64_t last_capture_ = 0;

  /// By track: the number of its last work.
  std::vector<std::uint32_t> lengths_;
  std::vector<std::uint32_t> spare_tracks_;
  VectorClock host_, of_blocking_;
  bool trusts_callbacks_ = false;
};

}  // namespace conformance::ptx
