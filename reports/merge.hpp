#pragma once

#include "reports/result.hpp"

namespace conformance {

struct NamedReport {
  std::string file;
  Report report;
};

/// The report that one whole run would have given. Throws std::runtime_error for a missing, repeated or
/// foreign shard.
Report merge_shards(std::vector<NamedReport> shards);

}  // namespace conformance
