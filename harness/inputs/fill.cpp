#include "harness/inputs/fill.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "harness/inputs/portable_math.hpp"
#include "reference/numbers/number_format.hpp"
#include "reference/numbers/vectorised.hpp"

namespace conformance {
namespace {

template <class Element>
// NOLINTNEXTLINE(performance-unnecessary-value-param): the stores cannot alias a copy.
CONFORMANCE_VECTORISED void encode_each(Element element, FloatFormat format, std::uint64_t key,
                                        std::uint64_t first, std::span<std::uint64_t> bits) {
  for (std::size_t i = 0; i < bits.size(); ++i) bits[i] = format.encode(element(key, first + i));
}

template <bool Normal>
auto numbers_of(const RandomFill& fill) {
  return [fill](std::uint64_t key, std::uint64_t index) { return fill.number<Normal>(key, index); };
}

/// A Fill that can be recognised again.
struct PlainRandom {
  RandomFill fill;

  void operator()(std::uint64_t key, std::int64_t first, std::span<std::uint64_t> bits) const {
    const FloatFormat format(fill.dtype);
    for (std::uint64_t index = static_cast<std::uint64_t>(first) % fill.period; !bits.empty(); index = 0) {
      const auto run = bits.first(std::min<std::uint64_t>(bits.size(), fill.period - index));
      if (fill.is_normal) {
        encode_each(numbers_of<true>(fill), format, key, index, run);
      } else {
        encode_each(numbers_of<false>(fill), format, key, index, run);
      }
      bits = bits.subspan(run.size());
    }
  }
};

/// The options that every kind of fill shares.
class FillReader {
 public:
  FillReader(const Json& fill, DType dtype)
      : fill_(fill), dtype_(dtype), every_(positive("every", 1)), period_(positive("period", 0)) {
    if (const Json* sweep = fill.find("sweep")) {
      sweep->allow_keys("sweep", {"exponents", "every"});
      const Json::Members& ends = pair(sweep->at("exponents"), "exponents");
      first_exponent_ = ends[0].value.as_integer("an exponent");
      const std::int64_t last = ends[1].value.as_integer("an exponent");
      if (first_exponent_ < -200 || last > 200 || first_exponent_ > last) {
        sweep->fail("exponents must rise, within -200 to 200");
      }
      exponents_ = static_cast<std::uint64_t>(last - first_exponent_ + 1);
      sweep_every_ = positive_in(*sweep, "every", 1);
    }
  }

  Fill read(const std::string& kind, const Json& argument) const {
    if (kind == "constant") return listed({parse_element(argument, dtype_)}, false);
    if (kind == "cycle" || kind == "choice") {
      std::vector<std::uint64_t> bits;
      for (const Json::Member& item : argument.as_array(kind)) {
        bits.push_back(parse_element(item.value, dtype_));
      }
      if (bits.empty()) argument.fail(kind + " is empty");
      return listed(bits, kind == "choice");
    }
    if (dtype_ == DType::boolean && (kind == "ramp" || kind == "bit_patterns"))
      argument.fail(kind + " cannot fill a bool tensor");
    if (kind == "segments") return segments(argument);
    if (kind == "rotary") return rotary(argument);
    if (kind == "bit_patterns") return bit_patterns(argument);
    const Json::Members& ends = pair(argument, kind);
    return is_float(dtype_) ? real_range(kind, ends[0].value, ends[1].value)
                            : integer_range(kind, ends[0].value, ends[1].value);
  }

 private:
  static const Json::Members& pair(const Json& value, const std::string& what) {
    if (value.as_array(what).size() != 2) value.fail(what + " takes a list of two numbers");
    return value.members();
  }

  static std::uint64_t positive_in(const Json& object, const char* key, std::uint64_t fallback) {
    const Json* value = object.find(key);
    if (value == nullptr) return fallback;
    if (value->as_integer(key) <= 0) value->fail(fmt::format("{} must be positive", key));
    return static_cast<std::uint64_t>(value->as_integer(key));
  }
  std::uint64_t positive(const char* key, std::uint64_t fallback) const {
    return positive_in(fill_, key, fallback);
  }

  /// Each value of `element` is repeated `every` times, and the sequence restarts after `period` values.
  template <class Element>
  auto repeated(const Element& element) const {
    return [element, every = every_, period = period_](std::uint64_t key, std::uint64_t index) {
      if (every > 1) index /= every;
      return element(key, period > 0 ? index % period : index);
    };
  }

  template <class Element>
  Fill of_bits(const Element& element) const {
    if (exponents_ > 0) fill_.fail("sweep goes with uniform, normal, log_uniform or ramp, on a float tensor");
    return fill_from(repeated(element));
  }

  bool is_plain() const { return every_ == 1 && exponents_ == 0 && is_kernel_float(dtype_); }

  Fill random(RandomFill fill) const {
    if (period_ > 0) fill.period = period_;
    if (is_plain()) return PlainRandom{fill};
    return fill.is_normal ? of_reals(numbers_of<true>(fill)) : of_reals(numbers_of<false>(fill));
  }

  template <class Element>
  Fill of_reals(const Element& element) const {
    if (is_plain() && period_ == 0) {
      return [element, format = FloatFormat(dtype_)](std::uint64_t key, std::int64_t first,
                                                     std::span<std::uint64_t> bits) {
        encode_each(element, format, key, static_cast<std::uint64_t>(first), bits);
      };
    }
    return fill_from([real = repeated(element), dtype = dtype_, format = FloatFormat(dtype_),
                      first = first_exponent_, count = exponents_,
                      every = sweep_every_](std::uint64_t key, std::uint64_t index) -> std::uint64_t {
      double x = real(key, index);
      if (count > 0) {
        x *= power_of_two(static_cast<int>(first + static_cast<std::int64_t>(index / every % count)));
      }
      return dtype == DType::float64 ? encode_float(dtype, x) : format.encode(x);
    });
  }

  Fill listed(const std::vector<std::uint64_t>& bits, bool at_random) const {
    return of_bits([bits, at_random](std::uint64_t key, std::uint64_t index) {
      return bits[(at_random ? random_bits(key, index) : index) % bits.size()];
    });
  }

  // Each segment's fill counts only that segment's own elements, row after row.
  Fill segments(const Json& argument) const {
    struct Segment {
      std::int64_t start;
      std::int64_t width;
      Fill fill;
    };
    if (fill_.members().size() > 1 || argument.as_array("segments").empty()) {
      fill_.fail("segments takes a list that is not empty, and no options");
    }
    std::vector<Segment> parts;
    std::int64_t row = 0;
    for (const Json::Member& item : argument.members()) {
      item.value.allow_keys("a segment", {"width", "fill"});
      const std::int64_t width = item.value.at("width").as_integer("width");
      if (width < 1 || width > std::int64_t{1} << 40) item.value.fail("a segment's width must be 1 to 2^40");
      parts.push_back({row, width, parse_fill(item.value.at("fill"), dtype_)});
      row += width;
    }
    return [parts = std::move(parts), row](std::uint64_t key, std::int64_t first,
                                           std::span<std::uint64_t> bits) {
      while (!bits.empty()) {
        const auto k = static_cast<std::size_t>(
            std::ranges::upper_bound(parts, first % row, {}, &Segment::start) - parts.begin() - 1);
        const std::int64_t column = first % row - parts[k].start;
        const std::int64_t count = std::min<std::int64_t>(parts[k].width - column, std::ssize(bits));
        parts[k].fill(random_bits(key, k), first / row * parts[k].width + column,
                      bits.first(static_cast<std::size_t>(count)));
        bits = bits.subspan(static_cast<std::size_t>(count));
        first += count;
      }
    };
  }

  Fill rotary(const Json& table) const {
    table.allow_keys("a rotary table", {"part", "width", "base"});
    const std::string& part = table.at("part").as_string("part");
    const std::int64_t width = table.at("width").as_integer("width");
    const double base = table.find("base") != nullptr ? table.at("base").as_real("base") : 10000;
    if (part != "cos" && part != "sin") table.at("part").fail("part must be cos or sin");
    if (width < 1 || width > 1 << 16) table.at("width").fail("a rotary table's width must be 1 to 65536");
    if (!(base >= 1 && base < 1e30)) table.at("base").fail("base must be from 1 to 1e30");
    if (!is_float(dtype_)) table.fail("a rotary table needs a float tensor");
    std::vector<double> frequencies;
    frequencies.reserve(static_cast<std::size_t>(width));
    for (std::int64_t i = 0; i < width; ++i) {
      frequencies.push_back(portable_power(base, -static_cast<double>(i) / static_cast<double>(width)));
    }
    return of_reals([frequencies, quarter_turns = part == "cos" ? 1 : 0](std::uint64_t, std::uint64_t index) {
      const std::uint64_t position = index / frequencies.size();
      return portable_sine(static_cast<double>(position) * frequencies[index % frequencies.size()],
                           quarter_turns);
    });
  }

  // Wider types get every pattern of their upper 16 bits, and random lower ones.
  Fill bit_patterns(const Json& argument) const {
    if (!argument.as_bool("bit_patterns")) argument.fail("bit_patterns must be true");
    return of_bits([lower = std::max(info_of(dtype_).bits - 16, 0)](std::uint64_t key, std::uint64_t index) {
      const std::uint64_t lower_bits =
          (index & 0x7F) == 0 ? 0 : random_bits(key, index) & ((std::uint64_t{1} << lower) - 1);
      return (index & 0xFFFF) << lower | lower_bits;
    });
  }

  Fill integer_range(const std::string& kind, const Json& first, const Json& second) const {
    const std::int64_t low = decode_integer(dtype_, parse_element(first, dtype_));
    const auto start = static_cast<std::uint64_t>(low);
    if (kind == "ramp") {
      const auto step = static_cast<std::uint64_t>(second.as_integer("a step"));
      return of_bits([=](std::uint64_t, std::uint64_t index) { return start + step * index; });
    }
    if (kind != "uniform") fill_.fail(fmt::format("{} needs a float tensor, not {}", kind, name_of(dtype_)));
    const std::int64_t high = decode_integer(dtype_, parse_element(second, dtype_));
    if (low > high) first.fail("uniform takes [low, high] with low <= high");
    const std::uint64_t count = static_cast<std::uint64_t>(high) - start + 1;
    return of_bits([=](std::uint64_t key, std::uint64_t index) {
      return start + (count == 0 ? random_bits(key, index) : random_bits(key, index) % count);
    });
  }

  double finite(const Json& value) const {
    const double x =
        value.is_number() ? value.as_real("a limit") : decode_float(dtype_, parse_element(value, dtype_));
    if (!(std::fabs(x) < 1e300)) {
      value.fail("a fill's parameters must be finite; use patches or choice for other values");
    }
    return x;
  }

  Fill real_range(const std::string& kind, const Json& first, const Json& second) const {
    const double a = finite(first);
    const double b = finite(second);
    if (kind == "ramp") {
      return of_reals([=](std::uint64_t, std::uint64_t index) { return a + b * static_cast<double>(index); });
    }
    if (kind == "normal") {
      if (b < 0) second.fail("normal takes [mean, deviation] with a deviation of 0 or more");
      return random({dtype_, true, a, b});
    }
    if (a > b) first.fail(kind + " takes [low, high] with low <= high");
    if (kind == "uniform") return random({dtype_, false, a, b - a});
    if (a <= 0) first.fail("log_uniform takes positive magnitudes; \"sign\" gives them a sign");
    return log_uniform(a, b);
  }

  // Uniform over the bit patterns between the ends, which gives every binade the same share.
  Fill log_uniform(double low, double high) const {
    const Json* given = fill_.find("sign");
    const std::string sign = given != nullptr ? given->as_string("sign") : "positive";
    if (sign != "positive" && sign != "negative" && sign != "both") {
      fill_.fail("sign must be positive, negative or both");
    }
    const auto first = std::bit_cast<std::uint64_t>(low);
    const auto span = static_cast<double>(std::bit_cast<std::uint64_t>(high) - first);
    return of_reals([=, both = sign == "both", negative = sign == "negative"](std::uint64_t key,
                                                                              std::uint64_t index) {
      const std::uint64_t bits = random_bits(key, index);
      const auto size = std::bit_cast<double>(first + static_cast<std::uint64_t>(span * unit_interval(bits)));
      return negative || (both && (bits & 1) != 0) ? -size : size;
    });
  }

  const Json& fill_;
  DType dtype_;
  std::uint64_t every_;
  std::uint64_t period_;
  std::int64_t first_exponent_ = 0;
  std::uint64_t exponents_ = 0;
  std::uint64_t sweep_every_ = 1;
};

constexpr std::array<std::string_view, 4> option_keys{"every", "period", "sign", "sweep"};

}  // namespace

std::uint64_t fill_key(std::uint64_t parent, std::string_view name) {
  std::uint64_t key = random_bits(parent, name.size());
  for (const char c : name) key = random_bits(key, static_cast<unsigned char>(c));
  return key;
}

const RandomFill* as_random_fill(const Fill& fill) {
  const auto* plain = fill.target<PlainRandom>();
  return plain != nullptr ? &plain->fill : nullptr;
}

const std::vector<std::string>& fill_keys() {
  static const std::vector<std::string> keys{"uniform", "normal", "log_uniform",  "constant", "choice",
                                             "cycle",   "ramp",   "bit_patterns", "segments", "rotary",
                                             "every",   "period", "sign",         "sweep"};
  return keys;
}

Fill parse_fill(const Json& fill, DType dtype) {
  fill.allow_keys("a fill", fill_keys());
  const Json::Member* kind = nullptr;
  for (const Json::Member& member : fill.members()) {
    if (std::ranges::find(option_keys, member.key) != option_keys.end()) continue;
    if (kind != nullptr) {
      member.value.fail(fmt::format("a fill is either {} or {}, not both", kind->key, member.key));
    }
    kind = &member;
  }
  if (kind == nullptr) fill.fail("a fill needs a kind, such as {\"uniform\": [-1, 1]}");
  if (fill.find("sign") != nullptr && kind->key != "log_uniform") {
    fill.fail("sign goes with log_uniform only");
  }
  return FillReader(fill, dtype).read(kind->key, kind->value);
}

}  // namespace conformance
