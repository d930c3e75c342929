// Tensor contents as functions of a key and an index, so that any tile can be made alone. They use no libm
// and no contracted arithmetic, and so have the same bits on every machine.
#pragma once

#include <conformance/dtype.hpp>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "device/runtime/random_fill.hpp"
#include "harness/json/json.hpp"
#include "reference/model/tensor.hpp"

namespace conformance {

/// Writes the bits of the elements from index `first` on.
using Fill = std::function<void(std::uint64_t key, std::int64_t first, std::span<std::uint64_t> bits)>;

/// A Fill from `element(key, index)`.
template <class Element>
Fill fill_from(const Element& element) {
  return [element](std::uint64_t key, std::int64_t first, std::span<std::uint64_t> bits) {
    for (std::uint64_t& item : bits) item = element(key, static_cast<std::uint64_t>(first++));
  };
}

/// Null unless it is a uniform or normal fill of a kernel's float type, with no option but a period.
const RandomFill* as_random_fill(const Fill& fill);

std::uint64_t fill_key(std::uint64_t parent, std::string_view name);

const std::vector<std::string>& fill_keys();
Fill parse_fill(const Json& fill, DType dtype);
/// Exactly `count` elements, in a flat or nested list. Those that are addresses are added to `addresses`.
Fill parse_values(const Json& values, DType dtype, std::int64_t count, std::vector<Address>& addresses);
/// A number, a name such as "nan" or "-max", or raw bits such as "0x7C01".
std::uint64_t parse_element(const Json& value, DType dtype);

}  // namespace conformance
