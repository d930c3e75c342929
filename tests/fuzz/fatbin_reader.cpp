// Any bytes are either refused with a message, or give texts.
#include "ptx/syntax/fatbin.hpp"
#include "ptx/syntax/module.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, std::size_t size) {
  using namespace conformance::ptx;
  try {
    for (const EmbeddedPtx& ptx : ptx_in({data, size})) ptx.text();
  } catch (const ReadError&) {
    return 0;
  }
  return 0;
}
