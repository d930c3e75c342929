#include "ptx/libraries/operand.hpp"

#include <Eigen/Core>
#include <cstring>

namespace conformance::ptx::libraries {
namespace {

template <class Work>
auto with_type(DataType type, Work work) {
  switch (type) {
    case DataType::f32:
      return work(float{});
    case DataType::f64:
      return work(double{});
    case DataType::f16:
      return work(Eigen::half{});
    case DataType::bf16:
      return work(Eigen::bfloat16{});
    case DataType::s8:
      return work(std::int8_t{});
    case DataType::u8:
      return work(std::uint8_t{});
    case DataType::s32:
      return work(std::int32_t{});
    default:
      return work(std::uint32_t{});
  }
}

}  // namespace

double read_element(DataType type, const void* from) {
  return with_type(type, [&](auto element) {
    std::memcpy(static_cast<void*>(&element), from, sizeof(element));
    return static_cast<double>(element);
  });
}

void write_element(DataType type, double value, void* to) {
  with_type(type, [&]<class T>(T element) {
    if constexpr (std::is_integral_v<T>) {
      element = static_cast<T>(std::llrint(value));
    } else {
      element = static_cast<T>(value);
    }
    std::memcpy(to, &element, sizeof(element));
  });
}

}  // namespace conformance::ptx::libraries
