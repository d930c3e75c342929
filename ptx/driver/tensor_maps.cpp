// Making tensor maps on the host.
#include <fmt/core.h>

#include <cstring>

#include "ptx/driver/api.hpp"
#include "ptx/memory/tensor_map.hpp"

namespace conformance::ptx {
namespace {

void refuse_if(bool is_wrong, const std::string& flaw) {
  require(!is_wrong, ("the tensor map is invalid: " + flaw).c_str());
}

void give_map(void* place, const TensorMap& map) {
  refuse_if(place == nullptr, "its place is null");
  const std::string flaw = map.flaw();
  refuse_if(!flaw.empty(), flaw);
  std::memcpy(place, &map, sizeof(map));
}

/// The host numbers three of them otherwise than the device does.
std::uint8_t element_for(unsigned of_host) {
  constexpr std::array from_8{TensorMap::f64, TensorMap::bf16, TensorMap::f32_ftz};
  return static_cast<std::uint8_t>(of_host - 8 < from_8.size() ? unsigned{from_8[of_host - 8]}
                                                               : std::min(of_host, 255U));
}

}  // namespace

CUDA_API(cuTensorMapEncodeTiled)(void* place, unsigned element, unsigned axes, std::uint64_t address,
                                 const std::uint64_t* sizes, const std::uint64_t* strides,
                                 const std::uint32_t* box, const std::uint32_t* steps, unsigned interleave,
                                 unsigned swizzle, unsigned /*promotion*/, unsigned fill) {
  if (interleave != 0) return lacking("tensor maps that interleave");
  return answer([&](Device& device) {
    require(device.architecture().number >= 90, "tensor maps need sm_90", Status::not_supported);
    refuse_if(axes == 0 || axes > TensorMap::most_axes,
              fmt::format("it has {} axes, and may have 1 to 5", axes));
    refuse_if(sizes == nullptr || box == nullptr || steps == nullptr || (axes > 1 && strides == nullptr),
              "one of its arrays is null");
    const auto byte_of = [](std::uint32_t value) { return static_cast<std::uint8_t>(std::min(value, 255U)); };
    TensorMap map{.address = address,
                  .last_axis = byte_of(axes - 1),
                  .element = element_for(element),
                  .swizzle = byte_of(swizzle),
                  .fills_with_nan = byte_of(fill)};
    for (unsigned axis = 0; axis < axes; ++axis) {
      refuse_if(sizes[axis] == 0 || sizes[axis] > std::uint64_t{1} << 32,
                fmt::format("its size along axis {} is {}, and may be 1 to 2^32", axis, sizes[axis]));
      refuse_if(axis > 0 && strides[axis - 1] >> 40 != 0,
                fmt::format("its stride along axis {} is 2^40 or more", axis));
      map.sizes[axis] = static_cast<std::uint32_t>(sizes[axis]);
      map.box[axis] = box[axis];
      map.steps[axis] = byte_of(steps[axis]);
      if (axis > 0) map.strides[axis - 1] = strides[axis - 1];
    }
    give_map(place, map);
  });
}

CUDA_API(cuTensorMapReplaceAddress)(TensorMap* place, std::uint64_t address) {
  return answer([&](Device&) {
    refuse_if(place == nullptr, "its place is null");
    TensorMap map = *place;
    map.address = address;
    give_map(place, map);
  });
}

}  // namespace conformance::ptx
