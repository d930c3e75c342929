#include "reference/model/draft.hpp"

#include <algorithm>
#include <bit>

#include "reference/numbers/number_format.hpp"

namespace conformance {

std::uint64_t Dice::bits() {
  std::uint64_t x = state_ += 0x9E3779B97F4A7C15;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

std::int64_t Dice::between(std::int64_t low, std::int64_t high) {
  return high <= low ? low
                     : low + static_cast<std::int64_t>(bits() % static_cast<std::uint64_t>(high - low + 1));
}

std::int64_t Dice::extent(std::int64_t most) {
  most = std::max<std::int64_t>(most, 1);
  const std::int64_t power =
      std::int64_t{1} << between(
          0, static_cast<std::int64_t>(std::bit_width(static_cast<std::uint64_t>(most))) - 1);
  const std::int64_t kind = between(0, 5);
  const std::int64_t chosen = kind < 3    ? power + kind - 1
                              : kind == 3 ? between(1, power / 4) * 8
                                          : between(1, 2 * power);
  return std::clamp<std::int64_t>(chosen, 1, most);
}

Shape Dice::shape(std::int64_t most, const Shape& last) {
  Shape shape = last;
  most /= std::max<std::int64_t>(element_count(last), 1);
  for (std::int64_t axes = between(0, 3); axes > 0; --axes) {
    shape.insert(shape.begin(), count(most));
    most /= std::max<std::int64_t>(shape.front(), 1);
  }
  return shape;
}

std::vector<std::int64_t> Dice::permutation(std::int64_t count) {
  std::vector<std::int64_t> numbers;
  for (std::int64_t i = 0; i < count; ++i) numbers.insert(numbers.begin() + between(0, i), i);
  return numbers;
}

std::string uniform_in(double low, double high) {
  return R"("fill": {"uniform": [)" + number_text(low) + ", " + number_text(high) + "]}";
}

std::string cycle_of(const std::vector<std::int64_t>& integers) {
  std::string list;
  for (const std::int64_t integer : integers) list += (list.empty() ? "" : ", ") + std::to_string(integer);
  return R"("fill": {"cycle": [)" + (list.empty() ? "0" : list) + "]}";
}

}  // namespace conformance
