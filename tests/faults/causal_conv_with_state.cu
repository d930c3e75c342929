// A thread takes one channel of one sequence.
#include "tests/faults/sequences.cuh"
#include "tests/faults/state_window.cuh"

namespace variants {
namespace {

template <class T>
struct Problem {
  const T *input, *weight, *bias, *past;
  T *output, *present;
  std::int64_t channels, tokens, taps, dilation;
  bool channels_last, uses_silu;
  Window window;
  Sequences sequences;
};

template <class T>
__global__ void channel_kernel(Problem<T> p) {
  const Variant variant = p.window.variant;
  const std::int64_t channel = global_thread() % p.channels;
  const std::int64_t carried = (p.taps - 1) * p.dilation;
  if (global_thread() >= p.sequences.count * p.channels) return;
  const Sequence own = p.sequences[global_thread() / p.channels];
  if (own.from < 0) return;
  const auto at = [&](std::int64_t row, std::int64_t time, std::int64_t length) {
    return p.channels_last ? (row * length + time) * p.channels + channel
                           : (row * p.channels + channel) * length + time;
  };
  const auto history = [&](std::int64_t time) {
    const std::int64_t offset =
        wrapped(variant, "offsets_wrap_at_2_32"_v, at(own.row, own.first + time, p.tokens), 32);
    if (time >= (variant == "history_crosses_sequences"_v ? -own.first : 0)) return p.input[offset];
    if (variant == "loads_before_the_start"_v) touch(p.input + offset);
    const std::int64_t in_past = p.window.incoming() + at(own.from, carried + time, carried);
    return p.past != nullptr ? p.past[wrapped(variant, "state_wraps_at_2_31"_v, in_past)] : from_float<T>(0);
  };

  const float bias = p.bias != nullptr ? to_float(p.bias[channel]) : 0.0F;
  const bool bias_last = variant == "bias_added_last"_v || variant == "bias_after_activation"_v;
  for (std::int64_t t = 0; t < own.tokens; ++t) {
    float sum = bias_last ? 0.0F : bias;
    for (std::int64_t k = 0; k < p.taps && (k < 4 || variant != "only_four_taps"_v); ++k) {
      const float weight =
          to_float(p.weight[channel * p.taps + (variant == "taps_reversed"_v ? p.taps - 1 - k : k)]);
      sum += weight *
             to_float(history(t - (p.taps - 1 - k) * (variant == "dilation_ignored"_v ? 1 : p.dilation)));
    }
    if (variant == "bias_added_last"_v) sum += bias;
    if (variant == "sum_clamped_at_1e9"_v && sum > 1e9F && !isinf(sum)) sum = 1e9F;
    if (variant == "channels_last_tile_has_no_bias"_v && p.channels_last && t >= 64 &&
        channel >= p.channels / 8 * 8)
      sum -= bias;
    if (variant == "sum_rounded_before_silu"_v) sum = rounded_as<T>(sum);
    if (p.uses_silu) {
      sum =
          variant == "silu_overflows"_v ? sum * (expf(sum) / (1.0F + expf(sum))) : sum / (1.0F + expf(-sum));
    }
    p.output[at(own.row, own.first + t, p.tokens)] =
        from_float<T>(variant == "bias_after_activation"_v ? sum + bias : sum);
  }
  if (variant == "state_loads_the_next_vector"_v && !p.channels_last && p.tokens >= carried) {
    // A block of 128 threads leaves a chunk's vectors here, and the state starts in one of them.
    constexpr std::int64_t vector = 16 / sizeof(T);
    CONFORMANCE_SHARED(T, exchange, 128 * vector);
    touch(exchange + ((p.tokens - carried) / vector % 128 + 1) * vector);
  }
  for (std::int64_t slot = 0; slot < p.window.slots; ++slot) {
    std::int64_t done = own.tokens;
    while (done >= 0 && !p.window.takes(slot, done, own.tokens)) --done;
    if (done < 0 && !p.window.clears(slot, own.tokens)) continue;
    for (std::int64_t i = 0; i < carried; ++i) {
      const bool zero = done < 0 || (variant == "short_input_drops_the_past"_v && done - carried + i < 0);
      p.present[slot * p.window.slot_size + at(own.to, i, carried)] =
          zero ? from_float<T>(0) : history(done - carried + i);
    }
  }
}

void run(const CallView& call) {
  const TensorView input = call.input("input");
  const TensorView weight = call.input("weight");
  const bool channels_last = call.int_attribute("channels_last") == 1;
  if (input.extent(0) * weight.extent(0) == 0) return;
  dispatch_float(input.dtype(), [&]<class T>(T) {
    const Problem<T> p{input.data<T>(),
                       weight.data<T>(),
                       call.optional_input("bias").data<T>(),
                       call.optional_input("past_state").data<T>(),
                       call.output("output").data<T>(),
                       call.output("present_state").data<T>(),
                       weight.extent(0),
                       input.extent(channels_last ? 1 : 2),
                       weight.extent(2),
                       call.int_attribute("dilation"),
                       channels_last,
                       call.string_attribute("activation") != "none" &&
                           !(chosen() == "swish_ignored"_v && call.string_attribute("activation") == "swish"),
                       Window(call),
                       Sequences(call, input.extent(0), input.extent(channels_last ? 1 : 2))};
    LaunchShape shape = thread_per_item(p.sequences.count * p.channels, call.stream());
    if (chosen() == "channel_in_shared_memory"_v)
      shape.shared_bytes = sizeof(float) * static_cast<std::size_t>(p.tokens + 2 * p.taps);
    launch(channel_kernel<T>, shape, p);
  });
}

const Registration registration(
    with_features("varlen state_slots", describe_operator<run>("causal_conv_with_state", usual_promises)));

}  // namespace
}  // namespace variants
