// The harness as a library, for conformance.check. python/conformance/worker/library.py is the other side.
#pragma once

#include <string>
#include <string_view>

namespace conformance {

/// Both are MessagePack. The request's "ask" names what to do, and the answer has "value" or "error".
std::string answer_request(std::string_view request);

}  // namespace conformance
