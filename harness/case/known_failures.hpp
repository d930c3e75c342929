// The cases that an implementation is known to fail, each with the reason.
#pragma once

#include <filesystem>

#include "reports/result.hpp"

namespace conformance {

class KnownFailures {
 public:
  KnownFailures() = default;
  /// `ids` are of all cases, before any selection. With no `backends`, an entry may name any. Throws
  /// UsageError.
  KnownFailures(const std::filesystem::path& file, const std::vector<std::string>& ids,
                const std::vector<std::string>& backends);

  /// Turns an expected failure into xfail, and a pass that should have failed into xpass.
  void apply(CaseResult& result, const std::string& backend) const;
  /// The patterns that match no case, each with its place.
  const std::vector<std::string>& stale() const { return stale_; }

 private:
  struct Entry {
    std::vector<std::string> patterns;
    std::vector<std::string> exceptions;
    /// Without a list, any check.
    std::optional<std::vector<std::string>> checks;
    std::string reason;
    std::string backend;
    bool sometimes;

    bool covers(const std::string& id) const;
  };

  std::vector<Entry> entries_;
  std::vector<std::string> stale_;
};

}  // namespace conformance
