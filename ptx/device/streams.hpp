// Streams, events and captures. Work runs as soon as all that it follows has run, except on a held stream,
// where it runs only when something waits for it. So work that is ordered after that stream's, but never
// joined, comes last.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

namespace conformance::ptx {

struct Stream;
using Work = std::function<void(const Stream&)>;

struct Step {
  Work work;
  Stream* stream;
  std::vector<std::shared_ptr<Step>> after;
  bool is_done = false;
  bool is_needed = false;
};
using Steps = std::vector<std::shared_ptr<Step>>;

struct Capture {
  Stream* origin;
  std::uint64_t id;
  bool is_relaxed;
  bool is_spoilt = false;
  bool has_ended = false;
  Steps steps{};
};

struct Stream {
  /// Whether it is ordered against the default stream.
  bool is_blocking = false;
  bool is_held = false;
  /// Whether the host has waited for its work.
  bool was_awaited = false;
  /// What its next work follows.
  Steps last{};
  std::shared_ptr<Capture> capture{};
  Steps last_captured{};
};

struct Event {
  Steps after;
  std::shared_ptr<Capture> capture;
  std::shared_ptr<std::chrono::steady_clock::time_point> time;
};

/// Its functions throw ApiError.
class Streams {
 public:
  /// `run` does a step's work.
  explicit Streams(std::function<void(const Step&)> run);

  Stream& create(bool is_blocking);
  void destroy(Stream& stream) { handles_.erase(&stream); }
  /// Null, 1 and 2 are CUDA's default streams.
  Stream& find(const void* handle);

  void submit(Stream& stream, Work work);
  void record(Event& event, Stream& stream);
  void make_wait(Stream& stream, const Event& event);
  void finish(const Steps& steps);
  void finish(Stream& stream);
  void finish_all();

  void begin_capture(Stream& stream, bool is_relaxed);
  std::vector<Work> end_capture(Stream& stream);
  /// For a call that CUDA forbids during a capture. It spoils that.
  void forbid_during_capture(bool only_unless_relaxed);

 private:
  Steps predecessors(Stream& stream);

  std::function<void(const Step&)> run_;
  /// They are kept after they are destroyed, since their work may still be waiting.
  std::vector<std::unique_ptr<Stream>> all_;
  std::map<const void*, Stream*> handles_;
  Stream* legacy_;
  Steps pending_;
  std::vector<std::shared_ptr<Capture>> captures_;
  std::uint64_t last_capture_ = 0;
};

}  // namespace conformance::ptx
