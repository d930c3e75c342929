// A library's work on a stream. It reaches memory only through this, so the detectors see it as they would
// its kernels.
#pragma once

#include <Eigen/Core>

#include "ptx/libraries/calls.hpp"
#include "ptx/libraries/operand.hpp"

namespace conformance::ptx::libraries {

/// Its functions throw Finding.
class LibraryWork {
 public:
  /// Whether the same work may write an operand that it reads.
  enum class Sharing : std::uint8_t { apart, in_place };

  /// `what` is such as "a call of cuBLAS". Throws ApiError.
  static void submit(Device& device, const void* stream, const char* what,
                     std::function<void(LibraryWork&)> work);

  /// One of a batch.
  Operand member(const Operand& batch, std::int64_t place);
  Eigen::MatrixXd load(const Operand& operand, Sharing sharing = Sharing::apart);
  double load(const Factor& factor);
  void store(const Operand& operand, const Eigen::MatrixXd& values);

 private:
  /// Elements that lie end to end.
  struct Run {
    std::uint64_t start, end;
    const char* name;
  };

  explicit LibraryWork(Device& device) : device_(device) {}

  Area& area_of(const Operand& operand, bool writes) const;
  /// Calls `visit` with the area, the offset and the bytes of each run, and its place in a matrix of Eigen's.
  template <class Visit>
  void for_each_run(const Operand& operand, bool writes, Visit visit);
  void check_written(const Operand& operand, Area& area, std::uint64_t offset, std::uint64_t bytes) const;
  void check_overlaps();
  /// `what` follows the function's name, as in "reads A".
  Finding finding(Finding::Kind kind, const std::string& what,
                  std::optional<std::uint64_t> address = {}) const;

  Device& device_;
  std::vector<Run> read_, written_;
};

}  // namespace conformance::ptx::libraries
