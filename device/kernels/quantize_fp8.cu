#include <cstring>

#include "device/kernels/registry.cuh"
#include "device/kernels/row_kernel.cuh"

namespace conformance::inline CONFORMANCE_BUILD {
namespace {

constexpr float largest_e4m3 = 448.0F;

/// To nearest with ties to even, saturating. The first is the lower byte.
__device__ __forceinline__ std::uint16_t pair_of_e4m3(float first, float second) {
#if __CUDA_ARCH__ >= 890
  std::uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
  return pair;
#else
  const auto encoded = [](float x) {
    const float size = fminf(fabsf(x), largest_e4m3);
    const std::uint32_t bits = __float_as_uint(size);
    // Floats from 2^14 up are spaced like its subnormals, so there an addition does the rounding.
    const std::uint32_t code = size < 0x1p-6F
                                   ? __float_as_uint(__fadd_rn(size, 0x1p14F))
                                   : ((bits + 0x7FFFF + (bits >> 20 & 1)) >> 20) - ((127 - 7) << 3);
    return (code & 0x7F) | (__float_as_uint(x) >> 24 & 0x80);
  };
  return static_cast<std::uint16_t>(encoded(first) | encoded(second) << 8);
#endif
}

template <class T>
struct Quantize {
  const T* x;
  std::uint8_t* y;
  float* scales;
  float min_scale;

  template <class Chunk>
  __device__ __forceinline__ Floats load(const Chunk& chunk) const {
    return chunk.read(x + chunk.offset);
  }

  template <class Row>
  __device__ __forceinline__ void operator()(Row& row) const {
    const float scale =
        fmaxf(__fdiv_rn(row.maximum([](float value) { return fabsf(value); }), largest_e4m3), min_scale);
    const float factor = __frcp_rn(scale);
    if (row.is_first_thread()) scales[row.index()] = scale;
    row.for_each([&](const auto& chunk, const Floats& values) {
      std::uint16_t pairs[vector_width / 2];
      CONFORMANCE_UNROLL
      for (int i = 0; i < vector_width; i += 2)
        pairs[i / 2] =
            pair_of_e4m3(__fmul_rn(values.items[i], factor), __fmul_rn(values.items[i + 1], factor));
      Pack<std::uint8_t, vector_width> codes;
      memcpy(&codes, pairs, sizeof(codes));
      chunk.write(y + chunk.offset, codes);
    });
  }
};

void run(const CallView& call) {
  const TensorView x = call.input("X");
  const TensorView y = call.output("Y");
  const TensorView scale = call.output("scale");
  const RowLayout layout = row_layout(x);
  std::vector<std::int64_t> scale_shape = x.shape();
  scale_shape.back() = 1;
  const float min_scale = call.float_attribute("min_scale");
  require(y.is(DType::float8_e4m3, x.shape()), "Y must be float8_e4m3fn, with the shape of X");
  require(scale.is(DType::float32, scale_shape), "scale must be float32, with one element for each row");
  require(min_scale >= 0x1p-126F && min_scale < INFINITY, "min_scale must be a positive normal number");
  dispatch_float(x.dtype(), [&]<class T>(T) {
    const Quantize<T> body{x.data<T>(), y.data<std::uint8_t>(), scale.data<float>(), min_scale};
    launch_rows(body, layout, vector_aligned(body.x, body.y), call.stream());
  });
}

const Builtin<run> registration("quantize_fp8");

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD
