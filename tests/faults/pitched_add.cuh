// gated_add with a row pitch: faults of strides, and three unrelated faults at once.
#pragma once

#include "tests/faults/variant.cuh"

namespace variants {

inline bool is_pitched(Variant variant) {
  return variant == "takes_pitches"_v || variant == "ignores_a_stride"_v ||
         variant == "clears_whole_pitch"_v || variant == "three_faults"_v;
}

template <class T>
struct PitchedAdd {
  const T *x, *y, *gate;
  T* output;
  std::int64_t x_pitch, y_pitch, gate_pitch, output_pitch, rows, width;
  Variant variant;
};

template <class T>
__global__ void pitched_add_kernel(PitchedAdd<T> p) {
  const std::int64_t row = global_thread() / p.width;
  const std::int64_t column = global_thread() % p.width;
  if (row >= p.rows) return;
  const T y = p.y[row * (p.variant == "ignores_a_stride"_v ? p.width : p.y_pitch) + column];
  float sum = __fadd_rn(to_float(p.x[row * p.x_pitch + column]),
                        rounded_as<T>(__fmul_rn(to_float(y), to_float(p.gate[row * p.gate_pitch]))));
  T* const output = p.output + row * p.output_pitch;
  if (p.variant == "clears_whole_pitch"_v && row + 1 < p.rows && p.output_pitch > p.width)
    output[p.width] = T{};
  if (p.variant == "three_faults"_v) {
    if (std::is_same_v<T, __nv_bfloat16> && p.width % 8 != 0 && row + 1 == p.rows) output[p.width] = T{};
    if (std::is_same_v<T, __half> && p.rows > 16) sum += 1;
    // Two threads in different blocks store to the first element.
    if (std::is_same_v<T, float> && p.width > 128 && row == 0 && column == 128)
      output[0] = from_float<T>(sum);
  }
  output[column] = from_float<T>(sum);
}

inline void launch_pitched_add(const CallView& call) {
  const TensorView x = call.input("X");
  const TensorView y = call.input("Y");
  const TensorView gate = call.input("gate");
  const TensorView output = call.output("output");
  dispatch_float(x.dtype(), [&]<class T>(T) {
    launch(pitched_add_kernel<T>, thread_per_item(x.size(), call.stream()),
           PitchedAdd<T>{x.data<T>(), y.data<T>(), gate.data<T>(), output.data<T>(), x.row_pitch(),
                         y.row_pitch(), gate.row_pitch(), output.row_pitch(), gate.size(), x.extent(-1),
                         chosen()});
  });
}

}  // namespace variants
