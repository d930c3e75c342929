// Faults of routing, decoding and rounding, with a thread per row.
#include "tests/faults/variant.cuh"

namespace variants {
namespace {

using BFloat = __nv_bfloat16;

struct Layer {
  const BFloat *input, *logits;
  const std::uint8_t *gate_up, *down;
  BFloat* output;
  float* scratch;
  std::int64_t rows, hidden, width, experts, top_k;
  float gate_scale, up_scale, down_scale;
  bool uses_sigmoid;
  const float* bias;
  Variant variant;

  __device__ float rounded(Variant skipped_by, float x) const {
    return variant == skipped_by ? x : rounded_as<BFloat>(x);
  }

  __device__ float weight(const std::uint8_t* row, std::int64_t count, std::int64_t k) const {
    const int code = row[k / 2] >> ((k % 2 == 1) != (variant == "swapped_nibbles"_v) ? 4 : 0) & 15;
    const int byte = row[count / 2 + k / 16];
    const int exponent = byte >> 3 & 15;
    const float magnitudes[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    const bool subnormal = exponent == 0 && variant != "subnormal_scales_as_normal"_v;
    const float scale = static_cast<float>(subnormal ? (byte & 7) * 2 : (8 + (byte & 7)) << exponent) / 1024;
    if ((byte & 127) == 127) return __uint_as_float(0x7FC00000U);
    return magnitudes[code & 7] * scale * ((code >= 8) != (byte >= 128) ? -1.0F : 1.0F);
  }

  template <class Input>
  __device__ float dot(const std::uint8_t* matrix, std::int64_t row, std::int64_t count,
                       const Input* x) const {
    float sum = 0;
    for (std::int64_t k = 0; k < count; ++k) {
      sum = __fadd_rn(sum, __fmul_rn(weight(matrix + row * (count / 16 * 9), count, k), to_float(x[k])));
    }
    return sum;
  }

  __device__ void route(const BFloat* row, int* chosen, float* weights) const {
    float maximum = to_float(row[0]);
    float total = 0;
    bool finite = true;
    for (int e = 0; e < experts; ++e) {
      maximum = fmaxf(maximum, to_float(row[e]));
      finite = finite && isfinite(to_float(row[e])) && (bias == nullptr || isfinite(bias[e]));
    }
    if (variant == "maximum_starts_at_minus_50000"_v) maximum = fmaxf(maximum, -50000.0F);
    for (int e = 0; e < experts; ++e) total += expf(to_float(row[e]) - maximum);
    const auto p = [&](int e) {
      return uses_sigmoid ? 1 / (1 + expf(-to_float(row[e]))) : expf(to_float(row[e]) - maximum) / total;
    };
    const auto rank = [&](int e) {
      if (variant == "ranks_by_logit"_v) return to_float(row[e]);
      return bias != nullptr && variant != "router_bias_ignored"_v ? p(e) + bias[e] : p(e);
    };
    float sum = 0;
    for (int slot = 0; slot < top_k; ++slot) {
      int best = -1;
      float best_rank = variant == "top_k_starts_at_minus_one"_v ? -1.0F : -__uint_as_float(0x7F800000U);
      for (int e = 0; e < experts; ++e) {
        bool wins = rank(e) > best_rank || (variant == "ties_to_higher_index"_v && rank(e) == best_rank);
        for (int j = 0; j < slot; ++j) wins = wins && chosen[j] != e;
        best_rank = wins ? rank(e) : best_rank;
        best = wins ? e : best;
      }
      chosen[slot] = finite || variant == "nan_defeats_top_k"_v ? best : slot;
      const int read = best < 0 ? 0 : best;
      weights[slot] = !finite                                ? __uint_as_float(0x7FC00000U)
                      : variant == "weights_keep_the_bias"_v ? rank(read)
                                                             : p(read);
      sum += weights[slot];
    }
    for (int slot = 0; slot < top_k; ++slot) {
      weights[slot] = rounded("skips_rounding_w"_v, weights[slot] / sum);
    }
  }
};

__global__ void moe_kernel(Layer p, float* workspace) {
  const std::int64_t row = p.variant == "rows_on_grid_y"_v ? blockIdx.y : global_thread();
  if (row >= p.rows) return;
  const std::int64_t floats = 32 + p.top_k * p.width;
  float* const scratch = p.scratch + row * floats;
  for (std::int64_t i = 0; i < floats && p.variant != "scratch_not_cleared"_v; ++i) scratch[i] = 0;
  int* const chosen = reinterpret_cast<int*>(scratch);
  p.route(p.logits + row * p.experts, chosen, scratch + p.top_k);

  const auto h = [&](int slot) { return workspace + (row * p.top_k + slot) * p.width; };
  const auto expert = [&](int slot) { return std::int64_t{chosen[slot] < 0 ? 0 : chosen[slot]}; };
  for (int slot = 0; slot < p.top_k; ++slot) {
    for (int i = 0; i < p.width; ++i) {
      const auto project = [&](int half) {
        return __fmul_rn(p.dot(p.gate_up, (2 * expert(slot) + half) * p.width + i, p.hidden,
                               p.input + wrapped(p.variant, "input_wraps_at_2_31"_v, row * p.hidden)),
                         half == 0 ? p.gate_scale : p.up_scale);
      };
      const float g = p.rounded("skips_rounding_g"_v, project(0));
      const float s = p.rounded("skips_rounding_s"_v, g * (1 / (1 + expf(-g))));
      h(slot)[i] = p.rounded("skips_rounding_h"_v, __fmul_rn(s, p.rounded("skips_rounding_u"_v, project(1))));
      reinterpret_cast<BFloat*>(scratch + 32)[slot * p.width + i] = from_float<BFloat>(h(slot)[i]);
    }
  }
  for (int k = 0; k < p.hidden; ++k) {
    float sum = 0;
    for (int slot = 0; slot < p.top_k; ++slot) {
      const float d =
          p.rounded("skips_rounding_d"_v,
                    __fmul_rn(p.dot(p.down, expert(slot) * p.hidden + k, p.width, h(slot)), p.down_scale));
      sum = __fadd_rn(sum, p.rounded("skips_rounding_y"_v, __fmul_rn(d, scratch[p.top_k + slot])));
    }
    // The output's type forces a rounding of some kind, so skipping this one means cutting bits off.
    p.output[row * p.hidden + k] = from_float<BFloat>(
        p.variant == "skips_rounding_output"_v ? __uint_as_float(__float_as_uint(sum) & 0xFFFF0000U) : sum);
  }
}

void run(const CallView& call) {
  const TensorView input = call.input("input");
  const TensorView gate_up = call.input("gate_up_weights");
  const float gate_scale = call.float_attribute("gate_up_global_scale");
  const float up_scale =
      chosen() == "up_takes_the_gates_scale"_v ? 0 : call.float_attribute("up_global_scale");
  const Layer layer{input.data<BFloat>(),
                    call.input("router_logits").data<BFloat>(),
                    gate_up.data<std::uint8_t>(),
                    call.input("down_weights").data<std::uint8_t>(),
                    call.output("output").data<BFloat>(),
                    call.output("scratch").data<float>(),
                    input.extent(1),
                    input.extent(2),
                    gate_up.extent(1) / 2,
                    gate_up.extent(0),
                    call.int_attribute("top_k"),
                    gate_scale,
                    up_scale != 0 ? up_scale : gate_scale,
                    call.float_attribute("down_global_scale"),
                    call.string_attribute("scoring") == "sigmoid",
                    call.optional_input("router_bias").data<float>(),
                    chosen()};

  require(layer.variant != "refuses_many_rows"_v || layer.rows <= 65535, "R must be at most 65535");
  LaunchShape shape = thread_per_item(layer.rows, call.stream());
  if (layer.variant == "rows_on_grid_y"_v) {
    shape = {.grid = dim3(1, static_cast<unsigned>(layer.rows)), .block = 1, .stream = call.stream()};
  }
  launch(moe_kernel, shape, layer, call.workspace<float>());
}

std::size_t workspace_bytes(const CallView& call) { return call.output("scratch").bytes(); }

const Registration registration(
    with_features("sigmoid_routing separate_scales",
                  with_workspace<workspace_bytes>(describe_operator<run>("mtp_moe", usual_promises))));

}  // namespace
}  // namespace variants
