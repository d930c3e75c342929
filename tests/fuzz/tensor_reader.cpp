// Any bytes are either refused with a message, or give a tensor whose elements all lie within them.
#include "harness/inputs/tensor_file.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace conformance;
  try {
#ifdef FUZZ_NPY
    const StoredTensor tensor = read_npy({data, size});
#else
    const StoredTensor tensor = read_safetensors({data, size}, std::nullopt, "x");
#endif
    volatile std::uint64_t last = 0;
    for (std::int64_t i = 0; i < tensor.spec.size(); ++i) last = last ^ tensor.bits_at(i);
  } catch (const TensorFileError&) {
    return 0;
  }
  return 0;
}
