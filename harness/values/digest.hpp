#pragma once

#include <conformance/dtype.hpp>
#include <span>

#include "reports/result.hpp"

namespace conformance {

/// Of the elements from index `first` on. A tensor's digest is the sum of its parts', however it is cut up.
/// Stored reports hold digests, so this must never change.
Digest digest_of(DType dtype, std::span<const std::byte> elements, std::int64_t first);

}  // namespace conformance
