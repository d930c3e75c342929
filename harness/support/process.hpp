// Child processes. They are spawned, never forked, since a fork would inherit CUDA's state.
#pragma once

#include <sys/types.h>

#include <array>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

namespace conformance {

class Descriptor {
 public:
  /// Throws if `descriptor` is an error. Moves it above the numbers that a child is given.
  explicit Descriptor(int descriptor);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int get() const { return descriptor_; }

 private:
  int descriptor_;
};

/// This process keeps both ends, so a write never raises SIGPIPE and a child can open its end anew.
class Pipe {
 public:
  Pipe() : Pipe(open_ends()) {}

  Descriptor read_end;
  Descriptor write_end;

 private:
  explicit Pipe(std::array<int, 2> ends) : read_end(ends[0]), write_end(ends[1]) {}
  static std::array<int, 2> open_ends();
};

/// Points into `words` and ends with null, as exec takes it.
std::vector<char*> argument_vector(std::vector<std::string>& words);

/// Runs in a process group of its own, so that Ctrl-C reaches only its parent, and dies with this object.
class Process {
 public:
  /// Each pair is a descriptor of this process and its number in the child. Throws UsageError.
  Process(const std::vector<std::string>& command, const std::vector<std::pair<int, int>>& descriptors);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { stop(); }

  bool has_ended();
  /// Kills what is left of it.
  void stop();
  // Once it has ended.
  bool succeeded() const { return status_ == 0; }
  std::string describe_end() const;

 private:
  pid_t id_ = 0;
  int status_ = 0;
};

/// Removed with all that is in it.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::filesystem::path path() const { return path_; }

 private:
  std::string path_;
};

std::filesystem::path own_executable();

/// From now on SIGINT, SIGTERM, SIGHUP and SIGPIPE only make `interrupted()` true.
void defer_interrupts();
bool interrupted();

}  // namespace conformance
