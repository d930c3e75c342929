// Any text is either refused with a message, or gives cases that can be filled and sent to a worker.
#include <algorithm>

#include "harness/case/suite.hpp"
#include "harness/workers/protocol.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace conformance;
  std::vector<Case> cases;
  try {
    cases = load_case_text({data, size}, "no-such-folder/fuzz.json");
  } catch (const UsageError&) {
    return 0;
  }
  for (const Case& item : {cases.front(), cases.back()}) {
    for (const auto& [name, tensor] :
         decode_request(encode_request(item, CaseMode::in_full)).item.generate_inputs(0)) {
      const std::int64_t count = std::min<std::int64_t>(tensor.size(), 64);
      tensor.read(0, count);
      tensor.read(tensor.size() - count, count);
    }
  }
  return 0;
}
