// Every kernel adds the taps in the same order, so the bits do not depend on which one runs.
#include "device/kernels/activations.cuh"
#include "device/kernels/indexing.cuh"
#include "device/kernels/registry.cuh"
#include "device/kernels/sequences.cuh"
#include "device/kernels/state_window.cuh"

namespace conformance::inline CONFORMANCE_BUILD {
namespace {

/// The models' filter, which has vector kernels of its own.
constexpr int usual_taps = 4;
constexpr int tokens_per_thread = 16;

/// S is the type of the states.
template <class T, class S>
struct Convolution {
  const T* input;
  const T* weight;
  const T* bias;
  T* output;
  StateSlots<S> states;
  Sequences sequences;
  std::int64_t batch, channels, tokens, taps, dilation, carried;
  bool channels_last;
  bool uses_silu;

  __device__ __forceinline__ std::int64_t at(std::int64_t row, std::int64_t channel, std::int64_t time,
                                             std::int64_t length) const {
    return channels_last ? (row * length + time) * channels + channel
                         : (row * channels + channel) * length + time;
  }

  /// Negative times are in the past.
  __device__ __forceinline__ S history(const Sequence& sequence, std::int64_t channel,
                                       std::int64_t time) const {
    if (time >= 0) {
      const T own = input[at(sequence.row, channel, sequence.first + time, tokens)];
      if constexpr (std::is_same_v<S, T>) {
        return own;
      } else {
        return to_float(own);
      }
    }
    return states.incoming != nullptr ? states.incoming[at(sequence.state, channel, carried + time, carried)]
                                      : S{};
  }

  __device__ __forceinline__ float bias_of(std::int64_t channel) const {
    return bias != nullptr ? to_float(bias[channel]) : 0.0F;
  }

  __device__ __forceinline__ void finish(T* to, float (&sums)[vector_width]) const {
    if (uses_silu) {
      CONFORMANCE_UNROLL
      for (float& sum : sums) sum = silu(sum);
    }
    store_pack(to, round_pack<T>(sums));
  }
};

template <class T, class S>
__global__ void __launch_bounds__(256) general_kernel(const Convolution<T, S> p) {
  const std::int64_t index = flat_index();
  const std::int64_t row = index / (p.channels * p.tokens);
  const std::int64_t channel = p.channels_last ? index % p.channels : index / p.tokens % p.channels;
  const std::int64_t time = p.channels_last ? index / p.channels % p.tokens : index % p.tokens;
  await_predecessor();
  if (row >= p.batch) return;
  const Sequence own = p.sequences.holding(row, time);
  if (own.state < 0) return;
  float sum = p.bias_of(channel);
  for (std::int64_t k = 0; k < p.taps; ++k) {
    sum = __fmaf_rn(to_float(p.weight[channel * p.taps + k]),
                    to_float(p.history(own, channel, time - own.first - p.carried + k * p.dilation)), sum);
  }
  p.output[index] = from_float<T>(p.uses_silu ? silu(sum) : sum);
}

/// A thread takes a run of one channel's tokens.
template <class T, class S>
__global__ void __launch_bounds__(256)
    along_tokens_kernel(const Convolution<T, S> p, const Divisor runs, const Divisor channels) {
  const std::int64_t lane = runs.quotient(flat_index());
  const std::int64_t row = channels.quotient(lane);
  const std::int64_t channel = lane - row * p.channels;
  const std::int64_t first = flat_index() * tokens_per_thread;
  await_predecessor();
  if (row >= p.batch) return;

  const Pack<T, tokens_per_thread> own = load_pack<tokens_per_thread>(p.input + first);
  const Pack<T, usual_taps> weight = load_pack<usual_taps>(p.weight + channel * usual_taps);
  const float bias = p.bias_of(channel);
  Pack<T, usual_taps> before{};
  if (first > lane * p.tokens) {
    before = load_pack<usual_taps>(p.input + first - usual_taps);
  } else if (p.states.incoming != nullptr) {
    CONFORMANCE_UNROLL
    for (int i = 1; i < usual_taps; ++i) before.items[i] = p.states.incoming[lane * (usual_taps - 1) + i - 1];
  }
  CONFORMANCE_UNROLL
  for (int start = 0; start < tokens_per_thread; start += vector_width) {
    float sums[vector_width];
    CONFORMANCE_UNROLL
    for (int i = 0; i < vector_width; ++i) {
      sums[i] = bias;
      CONFORMANCE_UNROLL
      for (int k = 0; k < usual_taps; ++k) {
        const int time = start + i + k - (usual_taps - 1);
        sums[i] = __fmaf_rn(weight[k], time < 0 ? before[usual_taps + time] : own[time], sums[i]);
      }
    }
    p.finish(p.output + first + start, sums);
  }
}

/// A thread takes a pack of channels through a run of tokens.
template <class T, class S>
__global__ void __launch_bounds__(256) across_channels_kernel(const Convolution<T, S> p) {
  const std::int64_t packs = p.channels / vector_width;
  const std::int64_t runs = ceil_div(p.tokens, tokens_per_thread);
  const std::int64_t channel = flat_index() % packs * vector_width;
  const std::int64_t first = flat_index() / packs % runs * tokens_per_thread;
  const std::int64_t row = flat_index() / packs / runs;
  await_predecessor();
  if (row >= p.batch) return;

  const auto token = [&](std::int64_t time) {
    if (time >= 0) return load_pack<vector_width>(p.input + p.at(row, channel, time, p.tokens));
    return p.states.incoming != nullptr
               ? load_pack<vector_width>(p.states.incoming + p.at(row, channel, p.carried + time, p.carried))
               : Pack<T, vector_width>{};
  };
  const auto weight = load_pack<vector_width * usual_taps>(p.weight + channel * usual_taps);
  const Pack<T, vector_width> bias =
      p.bias != nullptr ? load_pack<vector_width>(p.bias + channel) : Pack<T, vector_width>{};
  Pack<T, vector_width> recent[usual_taps];
  CONFORMANCE_UNROLL
  for (int k = 1; k < usual_taps; ++k) recent[k] = token(first + k - usual_taps);
  for (std::int64_t time = first; time < lesser(first + tokens_per_thread, p.tokens); ++time) {
    float sums[vector_width];
    CONFORMANCE_UNROLL
    for (int k = 0; k < usual_taps; ++k) {
      recent[k] = k + 1 < usual_taps ? recent[(k + 1) % usual_taps] : token(time);
      CONFORMANCE_UNROLL
      for (int i = 0; i < vector_width; ++i) {
        sums[i] = __fmaf_rn(weight[i * usual_taps + k], recent[k][i], k == 0 ? bias[i] : sums[i]);
      }
    }
    p.finish(p.output + p.at(row, channel, time, p.tokens), sums);
  }
}

/// Oldest first and after the outputs, so that the state may be updated in place.
template <class T, class S>
__global__ void __launch_bounds__(256) state_kernel(const Convolution<T, S> p) {
  const std::int64_t channel = flat_index() % p.channels;
  const std::int64_t sequence = flat_index() / p.channels % p.sequences.count;
  const std::int64_t slot = flat_index() / p.channels / p.sequences.count;
  await_predecessor();
  if (slot >= p.states.count) return;
  const Sequence own = p.sequences[sequence];
  const std::int64_t done = p.states.tokens_in(static_cast<int>(slot), own.tokens);
  for (std::int64_t i = 0; i < p.carried && own.state >= 0; ++i) {
    p.states.present[slot * p.states.slot_size + p.at(own.state, channel, i, p.carried)] =
        done < 0 ? S{} : p.history(own, channel, done - p.carried + i);
  }
}

/// A decode step: a thread makes one channel's output and its state.
template <class T, class S>
__global__ void __launch_bounds__(256) step_kernel(const Convolution<T, S> p, const Divisor channels) {
  const std::int64_t row = channels.quotient(flat_index());
  const std::int64_t channel = flat_index() - row * p.channels;
  await_predecessor();
  if (row >= p.batch) return;
  const Sequence own = p.sequences[row];
  if (own.state < 0) return;
  const Pack<T, usual_taps> weight = load_pack<usual_taps>(p.weight + channel * usual_taps);
  float sum = p.bias_of(channel);
  S recent[usual_taps];
  CONFORMANCE_UNROLL
  for (int k = 0; k < usual_taps; ++k) recent[k] = p.history(own, channel, k + 1 - usual_taps);
  CONFORMANCE_UNROLL
  for (int k = 0; k < usual_taps; ++k) {
    sum = __fmaf_rn(weight[k], to_float(recent[k]), sum);
    if (k > 0) p.states.present[p.at(own.state, channel, k - 1, p.carried)] = recent[k];
  }
  p.output[flat_index()] = from_float<T>(p.uses_silu ? silu(sum) : sum);
}

template <class T, class S>
void launch_outputs(const Convolution<T, S>& p, void* stream) {
  const std::int64_t count = p.batch * p.channels * p.tokens;
  if constexpr (std::is_same_v<S, T>) {
    const bool usual = !p.sequences.are_indexed() && p.taps == usual_taps && p.dilation == 1 &&
                       vector_aligned(p.input, p.weight, p.output);
    if (usual && !p.channels_last && p.tokens % tokens_per_thread == 0) {
      return launch(along_tokens_kernel<T, S>, flat_launch(count / tokens_per_thread, stream), p,
                    Divisor(p.tokens / tokens_per_thread), Divisor(p.channels));
    }
    if (usual && p.channels_last && p.channels % vector_width == 0 &&
        vector_aligned(p.bias, p.states.incoming)) {
      return launch(
          across_channels_kernel<T, S>,
          flat_launch(p.batch * p.channels / vector_width * ceil_div(p.tokens, tokens_per_thread), stream),
          p);
    }
  }
  launch(general_kernel<T, S>, flat_launch(count, stream), p);
}

template <class T, class S>
void launch_convolution(const Convolution<T, S>& p, void* stream) {
  const std::int64_t count = p.batch * p.channels * p.tokens;
  if (count > 0 && p.tokens == 1 && p.taps == usual_taps && p.dilation == 1 && p.states.count == 1 &&
      p.sequences.starts == nullptr && vector_aligned(p.weight)) {
    return launch(step_kernel<T, S>, flat_launch(count, stream), p, Divisor(p.channels));
  }
  if (count > 0) launch_outputs(p, stream);
  if (p.states.slot_size > 0 && p.sequences.count > 0)
    launch(state_kernel<T, S>, flat_launch(p.states.count * p.sequences.count * p.channels, stream), p);
}

void run(const CallView& call) {
  const TensorView input = call.input("input");
  const TensorView weight = call.input("weight");
  const TensorView bias = call.optional_input("bias");
  const std::string_view activation = call.string_attribute("activation");
  const std::int64_t dilation = call.int_attribute("dilation");
  const bool channels_last = call.int_attribute("channels_last") == 1;
  require(activation == "none" || activation == "silu" || activation == "swish",
          "activation must be none, silu or swish");
  require(call.int_attribute("ndim") == 1, "ndim must be 1");
  require(channels_last || call.int_attribute("channels_last") == 0, "channels_last must be 0 or 1");
  require(channels_last ? input.rank() >= 3 : input.rank() == 3,
          "input must have rank 3, or more with channels_last");
  require(call.output("output").is_like(input), "output must be like input");

  const int time_axis = channels_last ? 1 : 2;
  std::int64_t channels = 1;
  for (int axis = 1; axis < input.rank(); ++axis) channels *= axis == time_axis ? 1 : input.extent(axis);
  const std::int64_t taps = weight.rank() == 3 ? weight.extent(2) : 0;
  require(taps > 0 && weight.is(input.dtype(), {channels, 1, taps}),
          "weight must be (C, 1, K) with K above 0");
  require(dilation > 0 && (taps == 1 || dilation <= int32_limit / (taps - 1)),
          "dilation must be positive, and the state's length fit int32");
  require(!bias || bias.is(input.dtype(), {channels}), "bias must be (C)");
  const Sequences sequences = read_sequences(call, input.extent(0), input.extent(time_axis));
  std::vector<std::int64_t> state = input.shape();
  state[0] = sequences.states;
  state[time_axis] = (taps - 1) * dilation;

  dispatch_float(input.dtype(), [&]<class T>(T) {
    const DType state_type = call.output("present_state").dtype();
    dispatch_mixed<T>(state_type, input.dtype(), [&]<class S>(S) {
      const Convolution<T, S> p{input.data<T>(),
                                weight.data<T>(),
                                bias.data<T>(),
                                call.output("output").data<T>(),
                                read_state_slots<S>(call, state_type, state),
                                sequences,
                                input.extent(0),
                                channels,
                                input.extent(time_axis),
                                taps,
                                dilation,
                                state[time_axis],
                                channels_last,
                                activation != "none"};
      launch_convolution(p, call.stream());
    });
  });
}

const Builtin<run> registration("causal_conv_with_state", {.features = "mixed_precision varlen state_slots"});

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD
