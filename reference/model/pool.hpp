// Pages of a cache, or slots of states, of which a call uses only those that an index tensor names. The
// harness gathers those for the reference, so a pool may be of any size, and holds the others to their bits.
#pragma once

#include "reference/model/call.hpp"

namespace conformance {

struct Pool {
  /// The int32 input that names entries.
  std::string indices;
  /// By output, the input whose buffer it shares. The first axis of each counts entries.
  std::map<std::string, std::string> tensors;
  std::set<std::int64_t> used;

  /// The used entries, in ascending order.
  Tensor gather(const Tensor& tensor) const;
  /// A valid call on just those.
  Call compact(const Call& call) const;
};

}  // namespace conformance
