// A state's columns are independent. A block keeps up to 64 of them in registers for the whole call, eight
// rows by eight columns to a thread, and sums over the rows through shared memory.
#include "device/kernels/linear_attention.cuh"

#include <cmath>

#include "device/kernels/overlap.cuh"
#include "device/kernels/registry.cuh"
#include "device/kernels/sequences.cuh"
#include "device/kernels/state_window.cuh"

namespace conformance::inline CONFORMANCE_BUILD {
namespace {

constexpr int side = 8;
constexpr int most_threads = 256;

/// S is the type of the states, and G that of the decays.
template <class T, class S, class G>
struct Recurrence : RecurrentSizes {
  const T *query, *key, *value;
  // Both are null unless the rule uses them.
  const G* decay;
  const T* beta;
  T* output;
  StateSlots<S> states;
  Sequences sequences;
  const bool* wanted_states;                             ///< Null for all.
  int readers = std::max(query_heads / value_heads, 1);  ///< Query heads that read one state.
  Divisor states_per_row{value_heads};
  Divisor states_per_key{value_heads / key_heads};
  Divisor states_per_query{std::max(value_heads / query_heads, 1)};
  Divisor blocks_per_state{1};
  int blocks_ahead = 2 * multiprocessor_count();
};

template <class T, class S, class G, bool Vector>
class StateTile {
 public:
  __device__ explicit StateTile(const Recurrence<T, S, G>& p)
      : p_(p),
        columns_(static_cast<int>(blockDim.x) * side),
        first_row_(static_cast<int>(threadIdx.y) * side),
        shared_(dynamic_shared<float>()) {
    plane_ = p.blocks_per_state.quotient(blockIdx.x);
    const std::int64_t row = p.states_per_row.quotient(plane_);
    first_token_ = row * p.sequences.tokens;
    head_ = static_cast<int>(plane_ - row * p.value_heads);
    key_head_ = static_cast<int>(p.states_per_key.quotient(head_));
    first_query_head_ = static_cast<int>(p.states_per_query.quotient(head_)) * p.readers;
    block_column_ = static_cast<int>(blockIdx.x - plane_ * p.blocks_per_state.value()) * columns_;
    first_column_ = block_column_ + static_cast<int>(threadIdx.x) * side;
  }

  __device__ __forceinline__ void run() {
    await_predecessor();
    if (p_.wanted_states != nullptr && !p_.wanted_states[plane_]) return;
    std::int64_t tokens = p_.sequences.tokens;
    if constexpr (!Vector) {
      const Sequence own = p_.sequences[p_.states_per_row.quotient(plane_)];
      if (own.state < 0) return;
      plane_ = own.state * p_.value_heads + head_;
      first_token_ = own.row * tokens + own.first;
      tokens = own.tokens;
    }
    // Asked for ahead of the state, so that a decode step waits for memory once.
    Token token = tokens > 0 ? load_token(first_token_) : Token{};
    CONFORMANCE_KEEP_LOOP
    for (int slot = 0; slot < p_.states.count && p_.states.tokens_in(slot, tokens) < 0; ++slot) {
      store_state(slot);
    }
    load_state();
    if (tokens == 0 && !p_.states.windowed) store_state(0);
    CONFORMANCE_KEEP_LOOP
    for (std::int64_t t = 0; t < tokens; ++t) {
      if (p_.decay != nullptr) decay(token);
      update(token.key, token.value, to_float(token.beta));
      if (const std::int64_t slot = p_.states.count - (tokens - t); slot >= 0) {
        store_state(static_cast<int>(slot));
      }
      const Pack<T, side> query = token.query;
      if (t + 1 < tokens) token = load_token(first_token_ + t + 1);
      write_outputs(first_token_ + t, query);
    }
  }

 private:
  /// This thread's part of a token's inputs.
  struct Token {
    Pack<T, side> query, key, value;
    Pack<G, side> row_decays;
    G head_decay;
    T beta;
  };

  __device__ __forceinline__ Token load_token(std::int64_t token) const {
    const std::int64_t head = token * p_.value_heads + head_;
    return {own_rows(p_.query, token * p_.query_heads + first_query_head_),
            own_rows(p_.key, token * p_.key_heads + key_head_),
            read(p_.value + head * p_.value_size + first_column_, p_.value_size - first_column_),
            p_.decay_per_row ? own_rows(p_.decay, head) : Pack<G, side>{},
            p_.decay != nullptr && !p_.decay_per_row ? p_.decay[head] : G{},
            p_.beta != nullptr ? p_.beta[p_.beta_per_head ? head : token] : T{}};
  }

  /// Zeros from `available` elements on.
  template <class U>
  static __device__ __forceinline__ Pack<U, side> read(const U* from, int available) {
    if (Vector) return load_pack<side>(from);
    Pack<U, side> pack{};
    CONFORMANCE_UNROLL
    for (int i = 0; i < side; ++i) {
      if (i < available) pack.items[i] = from[i];
    }
    return pack;
  }

  template <class U>
  __device__ __forceinline__ Pack<U, side> own_rows(const U* heads, std::int64_t head) const {
    return read(heads + head * p_.key_size + first_row_, p_.key_size - first_row_);
  }
  __device__ __forceinline__ std::int64_t offset_of(int row) const {
    return (plane_ * p_.key_size + first_row_) * p_.value_size + first_column_ +
           std::int64_t{row} * p_.value_size;
  }
  __device__ __forceinline__ int columns_in(int row) const {
    return first_row_ + row < p_.key_size ? p_.value_size - first_column_ : 0;
  }

  __device__ __forceinline__ void load_state() {
    if (p_.states.incoming == nullptr) return;
    CONFORMANCE_UNROLL
    for (int i = 0; i < side; ++i) {
      const Pack<S, side> row = read(p_.states.incoming + offset_of(i), columns_in(i));
      CONFORMANCE_UNROLL
      for (int j = 0; j < side; ++j) state_[i][j] = row[j];
    }
    // Too few blocks fit on the GPU to keep its memory busy while they compute, so each fetches for a later
    // one.
    const std::int64_t thread = (std::int64_t{blockIdx.x} + p_.blocks_ahead) * blockDim.x * blockDim.y +
                                threadIdx.y * blockDim.x + threadIdx.x;
    if (Vector && thread * side * side < p_.states.slot_size) {
      prefetch(p_.states.incoming + thread * side * side,
               p_.states.incoming + thread * side * side + side * side / 2);
    }
  }

  __device__ __forceinline__ void store_state(int slot) const {
    CONFORMANCE_UNROLL
    for (int i = 0; i < side; ++i) {
      S* to = p_.states.present + slot * p_.states.slot_size + offset_of(i);
      const Pack<S, side> row = round_pack<S>(state_[i]);
      if (Vector) store_pack(to, row);
      CONFORMANCE_UNROLL
      for (int j = 0; j < side; ++j) {
        if (!Vector && j < columns_in(i)) to[j] = row.items[j];
      }
    }
  }

  __device__ __forceinline__ void decay(const Token& token) {
    float factors[side];
    if (p_.decay_per_row) {
      CONFORMANCE_UNROLL
      for (int i = 0; i < side; ++i) factors[i] = expf(token.row_decays[i]);
    } else {
      const float factor = expf(to_float(token.head_decay));
      CONFORMANCE_UNROLL
      for (float& own : factors) own = factor;
    }
    CONFORMANCE_UNROLL
    for (int i = 0; i < side; ++i) {
      CONFORMANCE_UNROLL
      for (int j = 0; j < side; ++j) state_[i][j] = __fmul_rn(state_[i][j], factors[i]);
    }
  }

  /// Calls `use(column, sum)` once for each of the block's columns, with its rows weighted and summed.
  template <class Use>
  __device__ __forceinline__ void sum_columns(const Pack<T, side>& weights, Use use) const {
    float sums[side] = {};
    CONFORMANCE_UNROLL
    for (int i = 0; i < side; ++i) {
      if (!Vector && first_row_ + i >= p_.key_size) continue;
      CONFORMANCE_UNROLL
      for (int j = 0; j < side; ++j) sums[j] = __fmaf_rn(weights[i], state_[i][j], sums[j]);
    }
    const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
    float* const parts = shared_ + columns_;
    store_pack(parts + std::size_t{thread} * side, round_pack<float>(sums));
    __syncthreads();
    CONFORMANCE_KEEP_LOOP
    for (int column = static_cast<int>(thread); column < columns_;
         column += static_cast<int>(blockDim.x * blockDim.y)) {
      float sum = 0;
      for (unsigned lane = 0; lane < blockDim.y; ++lane) {
        sum = __fadd_rn(sum, parts[lane * columns_ + column]);
      }
      use(column, sum);
    }
    __syncthreads();
  }

  __device__ __forceinline__ void update(const Pack<T, side>& key, const Pack<T, side>& value, float beta) {
    float change[side];
    CONFORMANCE_UNROLL
    for (int j = 0; j < side; ++j) change[j] = value[j];
    if (p_.beta != nullptr) {
      sum_columns(key, [&](int column, float sum) { shared_[column] = sum; });
      const Pack<float, side> recalled = load_pack<side>(shared_ + std::size_t{threadIdx.x} * side);
      CONFORMANCE_UNROLL
      for (int j = 0; j < side; ++j) change[j] = __fmul_rn(beta, __fsub_rn(change[j], recalled[j]));
    }
    CONFORMANCE_UNROLL
    for (int i = 0; i < side; ++i) {
      CONFORMANCE_UNROLL
      for (int j = 0; j < side; ++j) state_[i][j] = __fmaf_rn(key[i], change[j], state_[i][j]);
    }
  }

  __device__ __forceinline__ void write_outputs(std::int64_t token, Pack<T, side> query) const {
    T* output = p_.output + (token * p_.value_heads + head_) * p_.readers * p_.value_size + block_column_;
    CONFORMANCE_KEEP_LOOP
    for (int reader = 0; reader < p_.readers; ++reader, output += p_.value_size) {
      if (reader > 0) query = own_rows(p_.query, token * p_.query_heads + first_query_head_ + reader);
      sum_columns(query, [&](int column, float sum) {
        if (block_column_ + column < p_.value_size) output[column] = from_float<T>(__fmul_rn(sum, p_.scale));
      });
    }
  }

  const Recurrence<T, S, G>& p_;
  int columns_;
  int first_row_;
  float* shared_;  ///< A sum for each column, then each thread's part of them.
  std::int64_t plane_;
  std::int64_t first_token_;
  int head_;
  int key_head_;
  int first_query_head_;
  int block_column_;
  int first_column_;
  float state_[side][side] = {};
};

template <class T, class S, class G, bool Vector>
__global__ void __launch_bounds__(most_threads, Vector ? 2 : 1)
    recurrence_kernel(const Recurrence<T, S, G> problem) {
  StateTile<T, S, G, Vector>(problem).run();
}

template <class T, class S, class G>
void launch_recurrence(Recurrence<T, S, G> p, void* stream) {
  const std::int64_t row_lanes = ceil_div(p.key_size, side);
  const std::int64_t packs = ceil_div(p.value_size, side);
  if (row_lanes > most_threads) throw Unsupported("key heads wider than 2048");
  std::int64_t column_lanes = std::min<std::int64_t>(8, most_threads / row_lanes);
  while (packs % column_lanes != 0) --column_lanes;
  p.blocks_per_state = Divisor(packs / column_lanes);
  const std::int64_t blocks = p.sequences.count * p.value_heads * (packs / column_lanes);
  if (blocks > int32_limit) throw Unsupported("the states are too large for one grid");
  const bool vector = !p.sequences.are_indexed() && p.key_size % side == 0 && p.value_size % side == 0 &&
                      vector_aligned(p.query, p.key, p.value, p.decay_per_row ? p.decay : nullptr,
                                     p.states.incoming, p.states.present);
  launch(vector ? recurrence_kernel<T, S, G, true> : recurrence_kernel<T, S, G, false>,
         LaunchShape{
             .grid = static_cast<unsigned>(blocks),
             .block = dim3(static_cast<unsigned>(column_lanes), static_cast<unsigned>(row_lanes)),
             .stream = stream,
             .shared_bytes = static_cast<std::size_t>((row_lanes + 1) * column_lanes * side) * sizeof(float),
             .early_start = true},
         p);
}

}  // namespace

RecurrentSizes read_recurrent_sizes(const CallView& call) {
  const TensorView query = call.input("query");
  const TensorView key = call.input("key");
  const TensorView value = call.input("value");
  const TensorView decay = call.optional_input("decay");
  const TensorView beta = call.optional_input("beta");
  const std::string_view rule = call.string_attribute("update_rule");
  const bool gated = rule == "gated" || rule == "gated_delta";
  const bool delta = rule == "delta" || rule == "gated_delta";
  const std::int64_t query_heads = call.int_attribute("q_num_heads");
  const std::int64_t value_heads = call.int_attribute("kv_num_heads");
  require(gated || delta || rule == "linear", "update_rule must be linear, gated, delta or gated_delta");
  require(query_heads > 0 && value_heads > 0 && std::max(query_heads, value_heads) <= int32_limit &&
              (query_heads % value_heads == 0 || value_heads % query_heads == 0),
          "one of q_num_heads and kv_num_heads must be a positive multiple of the other");
  require(query.rank() == 3 && key.rank() == 3 && value.rank() == 3, "query, key and value must have rank 3");

  const auto has_width = [&](const TensorView& tensor, std::int64_t width) {
    return tensor.is(&tensor == &decay ? decay.dtype() : query.dtype(),
                     {query.extent(0), query.extent(1), width});
  };
  const std::int64_t key_size = query.extent(2) / query_heads;
  const std::int64_t value_size = value.extent(2) / value_heads;
  require(key_size > 0 && has_width(query, query_heads * key_size),
          "query must hold q_num_heads heads that are not empty");
  const std::int64_t key_heads = key.extent(2) / key_size;
  require(key_heads > 0 && has_width(key, key_heads * key_size) && value_heads % key_heads == 0,
          "key must be (B, L, Hk * dk), with Hk dividing kv_num_heads");
  require(has_width(value, value_heads * value_size), "value must be (B, L, Hv * dv)");
  require(has_width(call.output("output"), std::max(query_heads, value_heads) * value_size),
          "output must be (B, L, max(Hq, Hv) * dv)");
  require(decay ? has_width(decay, value_heads) || has_width(decay, value_heads * key_size) : !gated,
          "decay must be given per head or per state row");
  require(beta ? has_width(beta, value_heads) || has_width(beta, 1) : !delta,
          "beta must be given per head or per token");
  if (std::max(key_size, value_size) > int32_limit - 64) throw Unsupported("heads beyond int32");

  const float scale = call.float_attribute("scale");
  return {static_cast<int>(query_heads),
          static_cast<int>(key_heads),
          static_cast<int>(value_heads),
          static_cast<int>(key_size),
          static_cast<int>(value_size),
          gated,
          delta,
          gated && decay.extent(2) != value_heads,
          delta && beta.extent(2) != 1,
          scale != 0 ? scale : 1.0F / std::sqrt(static_cast<float>(key_size))};
}

void run_recurrence(const CallView& call, const std::function<const bool*()>& first) {
  const RecurrentSizes sizes = read_recurrent_sizes(call);
  const TensorView query = call.input("query");
  const TensorView decay = call.optional_input("decay");
  const DType state_type = call.output("present_state").dtype();
  const Sequences sequences = read_sequences(call, query.extent(0), query.extent(1));
  const auto run_as = [&]<class T, class S, class G>(T, S, G) {
    const StateSlots<S> states = read_state_slots<S>(
        call, state_type, {sequences.states, sizes.value_heads, sizes.key_size, sizes.value_size});
    if (states.slot_size == 0 || sequences.count == 0) return;
    launch_recurrence(
        Recurrence<T, S, G>{sizes, query.data<T>(), call.input("key").data<T>(),
                            call.input("value").data<T>(), sizes.is_gated ? decay.data<G>() : nullptr,
                            sizes.is_delta ? call.input("beta").data<T>() : nullptr,
                            call.output("output").data<T>(), states, sequences, first ? first() : nullptr},
        call.stream());
  };
  dispatch_float(query.dtype(), [&]<class T>(T) {
    dispatch_mixed<T>(state_type, query.dtype(), [&]<class S>(S) {
      dispatch_mixed<T>(decay ? decay.dtype() : query.dtype(), query.dtype(),
                        [&]<class G>(G) { run_as(T{}, S{}, G{}); });
    });
  });
}

namespace {

void run(const CallView& call) { run_recurrence(call); }

const Builtin<run> registration("linear_attention", {.features = recurrent_features});

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD
