#include "harness/inputs/portable_math.hpp"

#include <cmath>
#include <cstdint>
#include <numbers>

namespace conformance {

double portable_power(double base, double exponent) {
  int binade = 0;
  const double fraction = std::frexp(base, &binade);
  const double ratio = (fraction - 1) / (fraction + 1);
  double atanh = 0;
  for (int k = 41; k > 0; k -= 2) atanh = atanh * ratio * ratio + 1.0 / k;
  const double binary_log = exponent * (binade + 2 * ratio * atanh / std::numbers::ln2);

  const double whole = std::floor(binary_log + 0.5);
  double power = 1;
  for (int k = 16; k > 0; --k) power = 1 + power * (binary_log - whole) * std::numbers::ln2 / k;
  return std::ldexp(power, static_cast<int>(whole));
}

double portable_sine(double angle, int quarter_turns) {
  // pi / 2 in two parts, of which the first has so few bits that its multiples are exact.
  constexpr double quarter_high = 0x1.921p0;
  constexpr double quarter_low = 0x1.F6A8885A308D3p-13;
  const double quarters = std::floor(angle / (std::numbers::pi / 2) + 0.5);
  const double rest = angle - quarters * quarter_high - quarters * quarter_low;
  const std::int64_t quadrant = static_cast<std::int64_t>(quarters) + quarter_turns;

  const bool as_cosine = quadrant % 2 == 1;
  double series = 1;
  for (int k = as_cosine ? 18 : 19; k > 1; k -= 2) series = 1 - series * rest * rest / (k * (k - 1));
  const double size = as_cosine ? series : series * rest;
  return quadrant % 4 < 2 ? size : -size;
}

}  // namespace conformance
