#include <fmt/core.h>

#include <charconv>
#include <utility>

#include "harness/inputs/fill.hpp"
#include "harness/support/names.hpp"
#include "reference/numbers/number_format.hpp"

namespace conformance {
namespace {

std::uint64_t parse_raw_bits(const Json& value, std::string_view digits, DType dtype) {
  std::uint64_t bits = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), bits, 16);
  if (error != std::errc() || end != digits.data() + digits.size() ||
      std::cmp_greater(std::bit_width(bits), info_of(dtype).bits)) {
    value.fail(fmt::format("{} is not a bit pattern of {}", abbreviated(value.dump()), name_of(dtype)));
  }
  return bits;
}

std::uint64_t parse_integer(const Json& value, std::string_view word, DType dtype) {
  if (dtype == DType::boolean && value.is(Json::Kind::boolean)) return value.as_bool("an element") ? 1 : 0;
  const int width = dtype == DType::boolean ? 1 : info_of(dtype).bits;
  const std::uint64_t mask = ~std::uint64_t{0} >> (64 - width);
  const std::uint64_t largest = is_signed(dtype) ? mask >> 1 : mask;
  if (word == "max") return largest;
  if (word == "min") return (largest + 1) & mask;
  const std::int64_t number = value.as_integer(fmt::format("an element of {}", name_of(dtype)));
  if (!holds_integer(dtype, number)) value.fail(fmt::format("{} does not fit {}", number, name_of(dtype)));
  return static_cast<std::uint64_t>(number) & mask;
}

double parse_float(const Json& value, std::string_view word, DType dtype) {
  const double sign = word.starts_with('-') ? -1 : 1;
  if (sign < 0) word.remove_prefix(1);
  if (dtype != DType::float64) {
    const FloatFormat format(dtype);
    if (word == "max") return sign * format.largest();
    if (word == "min_normal") return sign * format.smallest_normal();
    if (word == "min_subnormal") return sign * format.smallest_subnormal();
  }
  try {
    return value.as_real("an element");
  } catch (const InputError&) {
    if (word.empty() || word.front() <= '9') throw;
    value.fail(unknown_name("value", word, {"nan", "inf", "max", "min_normal", "min_subnormal"}));
  }
}

void flatten(const Json& values, DType dtype, std::vector<std::uint64_t>& bits,
             std::vector<Address>& addresses) {
  if (values.is(Json::Kind::object)) {
    values.allow_keys("an address", {"address_of", "offset"});
    if (dtype != DType::int64) values.fail("an address needs an int64 tensor");
    const std::int64_t offset =
        values.find("offset") != nullptr ? values.at("offset").as_integer("offset") : 0;
    addresses.push_back({std::ssize(bits), values.at("address_of").as_string("address_of"), offset});
    return bits.push_back(static_cast<std::uint64_t>(offset));
  }
  if (!values.is(Json::Kind::array)) return bits.push_back(parse_element(values, dtype));
  for (const Json::Member& item : values.members()) flatten(item.value, dtype, bits, addresses);
}

}  // namespace

std::uint64_t parse_element(const Json& value, DType dtype) {
  const std::string word = value.is(Json::Kind::string) ? lower_case(value.as_string("an element")) : "";
  if (word.starts_with("0x")) return parse_raw_bits(value, std::string_view(word).substr(2), dtype);
  if (!is_float(dtype)) return parse_integer(value, word, dtype);
  const double number = parse_float(value, word, dtype);
  if (std::isinf(number) && !info_of(dtype).has_infinity)
    value.fail(fmt::format("{} has no infinity", name_of(dtype)));
  return encode_float(dtype, number);
}

Fill parse_values(const Json& values, DType dtype, std::int64_t count, std::vector<Address>& addresses) {
  const auto bits = std::make_shared<std::vector<std::uint64_t>>();
  flatten(values, dtype, *bits, addresses);
  if (std::ssize(*bits) != count) {
    values.fail(fmt::format("values lists {} elements, but the shape has {}", bits->size(), count));
  }
  return fill_from([bits](std::uint64_t, std::uint64_t index) { return (*bits)[index]; });
}

}  // namespace conformance
