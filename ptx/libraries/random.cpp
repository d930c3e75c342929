// cuRAND's functions for the host. Each number is a hash of its seed and its place, not NVIDIA's own.
#include <algorithm>
#include <numbers>

#include "ptx/libraries/work.hpp"

namespace conformance::ptx::libraries {
namespace {

constexpr LibraryStatus not_initialized{101, "CURAND_STATUS_NOT_INITIALIZED"};
constexpr LibraryStatus type_error{103, "CURAND_STATUS_TYPE_ERROR"};
constexpr LibraryStatus out_of_range{104, "CURAND_STATUS_OUT_OF_RANGE"};
constexpr LibraryStatus length_not_multiple{105, "CURAND_STATUS_LENGTH_NOT_MULTIPLE"};
constexpr LibraryStatus launch_failure{201, "CURAND_STATUS_LAUNCH_FAILURE"};
constexpr std::array version{10, 4, 0};

/// The values of curandRngType.
enum Kind : int {
  usual = 100,
  xorwow = 101,
  mrg = 121,
  mtgp = 141,
  mt19937 = 142,
  philox = 161,
  quasi = 200
};

int answer_for_random(const std::function<void(Device&)>& work) {
  return answer_as({not_initialized, out_of_range, launch_failure}, work);
}

/// That of SplitMix64.
std::uint64_t mixed(std::uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

struct Sequence {
  std::uint64_t key, place;

  std::uint64_t next() { return mixed(key + ++place * 0x9E3779B97F4A7C15); }
};

struct Generator {
  int kind;
  bool is_on_host;
  void* stream = nullptr;
  std::uint64_t seed = 0, offset = 0;
  /// Work shares it, so that each launch of a graph goes on where the last has stopped.
  std::shared_ptr<Sequence> sequence{};

  void restart() {
    sequence = std::make_shared<Sequence>(Sequence{mixed(mixed(seed) + static_cast<unsigned>(kind)), offset});
  }
};

Handles<Generator>& generators() {
  static auto* const all =
      new Handles<Generator>("the generator was never made, or has been destroyed", Status::invalid_handle);
  return *all;
}

using Distribution = std::function<double(std::uint64_t bits)>;

/// Above 0 and up to 1, from so many of the bits.
double uniform(std::uint64_t bits, int digits) {
  return std::ldexp(static_cast<double>((bits >> (64 - digits)) + 1), -digits);
}

/// By Box and Muller's method.
double normal(std::uint64_t bits) {
  return std::sqrt(-2 * std::log(uniform(bits, 53))) *
         std::cos(2 * std::numbers::pi * uniform(mixed(bits), 53));
}

int create(void** handle, int kind, bool is_on_host) {
  return answer_for_random([&](Device&) {
    if (kind >= quasi && kind <= quasi + 4) lack("quasi-random generators");
    if (std::ranges::count(std::array<int, 6>{usual, xorwow, mrg, mtgp, mt19937, philox}, kind) == 0)
      throw Refusal(type_error, "there is no such generator");
    Generator made{kind == usual ? xorwow : kind, is_on_host};
    made.restart();
    give(handle, generators().add(made));
  });
}

int change(const void* handle, const std::function<void(Generator&)>& work) {
  return answer_for_random([&](Device&) { work(generators().at(handle)); });
}

int generate(const void* handle, void* start, DataType type, std::size_t count,
             const Distribution& distribution, bool needs_pairs = false) {
  return answer_for_random([&](Device& device) {
    const Generator& own = generators().at(handle);
    if (needs_pairs && count % 2 != 0)
      throw Refusal(length_not_multiple, "normal numbers come only in pairs");
    if (count == 0) return;
    if (own.is_on_host) {
      const auto bytes = static_cast<std::size_t>(bytes_of(type));
      reach_on_host(device, start, count * bytes, true);
      for (std::size_t i = 0; i < count; ++i)
        write_element(type, distribution(own.sequence->next()), static_cast<std::byte*>(start) + i * bytes);
      return;
    }
    const Operand output{"its output", start, type, static_cast<std::int64_t>(count)};
    LibraryWork::submit(device, own.stream, "a call of cuRAND",
                        [=, sequence = own.sequence](LibraryWork& work) {
                          Eigen::MatrixXd values(output.rows, 1);
                          for (Eigen::Index i = 0; i < output.rows; ++i)
                            values(i) = distribution(sequence->next());
                          work.store(output, values);
                        });
  });
}

int generate_normal(const void* handle, void* start, DataType type, std::size_t count, double mean,
                    double deviation, bool is_logarithm) {
  const auto distribution = [=](std::uint64_t bits) {
    const double value = mean + deviation * normal(bits);
    return is_logarithm ? std::exp(value) : value;
  };
  return generate(handle, start, type, count, distribution, true);
}

}  // namespace

LIBRARY_API(curandCreateGenerator)(void** handle, int kind) { return create(handle, kind, false); }
LIBRARY_API(curandCreateGeneratorHost)(void** handle, int kind) { return create(handle, kind, true); }
LIBRARY_API(curandDestroyGenerator)(void* handle) {
  return answer_for_random([&](Device&) { generators().remove(handle); });
}

LIBRARY_API(curandSetStream)(void* handle, void* stream) {
  return change(handle, [&](Generator& own) { own.stream = stream; });
}
LIBRARY_API(curandSetPseudoRandomGeneratorSeed)(void* handle, std::uint64_t seed) {
  return change(handle, [&](Generator& own) {
    own.seed = seed;
    own.restart();
  });
}
LIBRARY_API(curandSetGeneratorOffset)(void* handle, std::uint64_t offset) {
  return change(handle, [&](Generator& own) {
    if (own.kind == mtgp || own.kind == mt19937)
      throw Refusal(type_error, "a Mersenne Twister has no offset");
    own.offset = offset;
    own.restart();
  });
}
LIBRARY_API(curandSetGeneratorOrdering)(void* handle, int ordering) {
  return change(handle, [&](Generator& own) {
    require(ordering >= 100 && ordering <= 104, "a pseudo-random generator has no such ordering");
    own.restart();
  });
}
LIBRARY_API(curandGenerateSeeds)(void* handle) {
  return change(handle, [](Generator&) {});
}

LIBRARY_API(curandGenerate)(void* handle, void* start, std::size_t count) {
  return generate(handle, start, DataType::u32, count,
                  [](std::uint64_t bits) { return static_cast<double>(bits >> 32); });
}
LIBRARY_API(curandGenerateLongLong)(void* handle) {
  return change(handle,
                [](Generator&) { throw Refusal(type_error, "only a quasi-random generator gives 64 bits"); });
}
LIBRARY_API(curandGenerateUniform)(void* handle, void* start, std::size_t count) {
  return generate(handle, start, DataType::f32, count, [](std::uint64_t bits) { return uniform(bits, 32); });
}
LIBRARY_API(curandGenerateUniformDouble)(void* handle, void* start, std::size_t count) {
  return generate(handle, start, DataType::f64, count, [](std::uint64_t bits) { return uniform(bits, 53); });
}
LIBRARY_API(curandGenerateNormal)(void* handle, void* start, std::size_t count, float mean, float deviation) {
  return generate_normal(handle, start, DataType::f32, count, mean, deviation, false);
}
LIBRARY_API(curandGenerateNormalDouble)(void* handle, void* start, std::size_t count, double mean,
                                        double deviation) {
  return generate_normal(handle, start, DataType::f64, count, mean, deviation, false);
}
LIBRARY_API(curandGenerateLogNormal)(void* handle, void* start, std::size_t count, float mean,
                                     float deviation) {
  return generate_normal(handle, start, DataType::f32, count, mean, deviation, true);
}
LIBRARY_API(curandGenerateLogNormalDouble)(void* handle, void* start, std::size_t count, double mean,
                                           double deviation) {
  return generate_normal(handle, start, DataType::f64, count, mean, deviation, true);
}

LIBRARY_API(curandGetVersion)(int* number) {
  return answer_for_random([&](Device&) { give(number, version[0] * 1000 + version[1] * 100 + version[2]); });
}
LIBRARY_API(curandGetProperty)(int part, int* value) {
  return answer_for_random([&](Device&) { give_part_of_version(value, part, version); });
}

}  // namespace conformance::ptx::libraries
