// Faults in what attention does to its scores: the window, the cap, the bias and the sinks.
#pragma once

#include "tests/faults/variant.cuh"

namespace variants {

template <class T>
class Scoring {
 public:
  explicit Scoring(const CallView& call)
      : bias_(call.optional_input("attention_bias").data<T>()),
        sinks_(call.optional_input("head_sink").data<T>()),
        window_(call.int_attribute("local_window_size")),
        heads_(call.int_attribute("num_heads")),
        tokens_(call.input("query").extent(1)),
        cap_(call.float_attribute("softcap")),
        is_smooth_(call.int_attribute("smooth_softmax") == 1),
        variant_(chosen()) {
    if (const TensorView bias = call.optional_input("attention_bias")) {
      bias_rows_ = bias.extent(0);
      bias_heads_ = bias.extent(1);
      bias_keys_ = bias.extent(3);
    }
  }

  /// Of a token that sees no key from `end` on.
  __device__ std::int64_t first_visible(std::int64_t end) const {
    const std::int64_t first = end - window_ - (variant_ == "window_one_key_wide"_v ? 1 : 0);
    if (window_ < 0 || first < 0) return 0;
    return variant_ == "window_starts_with_its_tile"_v && first > 64 ? first / 64 * 64 : first;
  }

  __device__ float finish(float score, std::int64_t row, std::int64_t head, std::int64_t step,
                          std::int64_t key) const {
    if (bias_ == nullptr) return capped(score);
    const std::int64_t plane =
        row % bias_rows_ * bias_heads_ + (variant_ == "bias_of_first_head"_v ? 0 : head % bias_heads_);
    const float bias = to_float(bias_[(plane * tokens_ + step) * bias_keys_ + key]);
    return variant_ == "bias_before_softcap"_v ? capped(score + bias) : capped(score) + bias;
  }

  __device__ float sink(std::int64_t head, std::int64_t step) const {
    if (sinks_ == nullptr) return is_smooth_ ? 0.0F : -INFINITY;
    return to_float(sinks_[variant_ == "sink_by_row_number"_v ? (head * tokens_ + step) % heads_ : head]);
  }

 private:
  __device__ float capped(float score) const {
    if (cap_ == 0) return score;
    const float x = score / cap_;
    if (variant_ == "softcap_overflows"_v) return cap_ * (expf(x) - expf(-x)) / (expf(x) + expf(-x));
    return cap_ * (variant_ == "softcap_by_sigmoid"_v ? 2 / (1 + expf(-2 * x)) - 1 : tanhf(x));
  }

  const T *bias_, *sinks_;
  std::int64_t window_, heads_, tokens_;
  std::int64_t bias_rows_ = 1, bias_heads_ = 1, bias_keys_ = 0;
  float cap_;
  bool is_smooth_;
  Variant variant_;
};

}  // namespace variants
