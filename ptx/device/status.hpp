// The values of cudaError_t that the stand-in runtime gives.
#pragma once

#include <exception>
#include <utility>

#include "ptx/machine/finding.hpp"

namespace conformance::ptx {

enum class Status : int {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  invalid_configuration = 9,
  invalid_pitch = 12,
  invalid_symbol = 13,
  invalid_copy_direction = 21,
  invalid_device_function = 98,
  invalid_device = 101,
  file_not_found = 301,
  invalid_handle = 400,
  illegal_state = 401,
  symbol_not_found = 500,
  not_ready = 600,
  illegal_address = 700,
  timeout = 702,
  assertion = 710,
  misaligned_address = 716,
  launch_failure = 719,
  cooperative_launch_too_large = 720,
  not_permitted = 800,
  not_supported = 801,
  capture_unsupported = 900,
  capture_invalidated = 901,
  capture_unjoined = 904,
  capture_isolation = 905,
  capture_implicit = 906,
  graph_update_failure = 910,
  invalid_cluster_size = 912,
};

/// Its name and its meaning.
std::pair<const char*, const char*> words_for(Status status);

/// Ends a call of the runtime.
struct ApiError : std::exception {
  explicit ApiError(Status own_status, std::optional<Finding> own_cause = {})
      : status(own_status), cause(std::move(own_cause)) {}
  Status status;
  std::optional<Finding> cause;
};

inline void require(bool holds, const char* cause, Status otherwise = Status::invalid_value) {
  if (!holds) throw ApiError(otherwise, Finding(Finding::Kind::misuse, cause));
}

inline void require(bool holds, Status otherwise = Status::invalid_value) {
  if (!holds) throw ApiError(otherwise);
}

}  // namespace conformance::ptx
