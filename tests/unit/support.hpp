#pragma once

#include <string>
#include <vector>

#include "harness/case/resolved_call.hpp"
#include "harness/case/suite.hpp"
#include "reference/numbers/number_format.hpp"

namespace conformance {

inline constexpr std::array<DType, 3> kernel_floats{DType::float32, DType::float16, DType::bfloat16};

/// `members` is the inside of a case's object.
inline Case case_of(const std::string& op, const std::string& members) {
  return load_case_text(R"({"format": 1, "op": ")" + op + R"(", "cases": [{"name": "t", )" + members + "}]}",
                        "test.json")
      .front();
}

inline ResolvedCall call_of(const Case& item) {
  return resolve_node(item.nodes.front(), item.generate_inputs(0));
}

inline std::vector<double> numbers_in(const Tensor& tensor) {
  const std::vector<std::byte> bytes = tensor.read(0, tensor.size());
  std::vector<double> numbers(static_cast<std::size_t>(tensor.size()));
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const std::uint64_t bits = load_bits(bytes.data(), i, size_of(tensor.dtype));
    numbers[i] = is_float(tensor.dtype) ? decode_float(tensor.dtype, bits)
                                        : static_cast<double>(decode_integer(tensor.dtype, bits));
  }
  return numbers;
}

inline Tensor tensor_of(const TensorSpec& spec, const std::vector<double>& numbers) {
  std::vector<std::byte> bytes(spec.bytes());
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    store_bits(bytes.data(), i, size_of(spec.dtype), encode_float(spec.dtype, numbers[i]));
  }
  return Tensor::holding(spec, bytes);
}

/// The message of what `action` throws.
template <class Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace conformance
