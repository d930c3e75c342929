// A thread takes one column of a state, which it keeps in the workspace.
#include "tests/faults/chunked_rule.cuh"

namespace variants {
namespace {

template <class T, class Real>
__global__ void column_kernel(Recurrence<T> p, Real* workspace) {
  const Variant variant = p.window.variant;
  const std::int64_t plane = global_thread() / p.columns;
  const std::int64_t column = global_thread() % p.columns;
  const std::int64_t head = plane % p.heads;
  if (plane >= p.sequences.count * p.heads) return;
  const Sequence own = p.sequences[plane / p.heads];
  if (own.from < 0) return;
  Real* state = workspace + global_thread() * p.rows;
  const auto at = [&](std::int64_t which, std::int64_t i) {
    return ((which * p.heads + head) * p.rows + i) * p.columns + column;
  };
  const auto keep = [&](std::int64_t done) {
    for (std::int64_t slot = 0; slot < p.window.slots; ++slot) {
      const bool takes = p.window.takes(slot, done, own.tokens);
      if (!takes && !(done == 0 && p.window.clears(slot, own.tokens))) continue;
      for (std::int64_t i = 0; i < p.rows; ++i) {
        p.keep_at(slot * p.window.slot_size + at(own.to, i), takes ? static_cast<float>(state[i]) : 0.0F);
      }
    }
  };
  for (std::int64_t i = 0; i < p.rows; ++i) {
    if (p.past != nullptr || variant != "absent_past_not_cleared"_v)
      state[i] =
          p.past != nullptr
              ? p.past_at(wrapped(variant, "state_wraps_at_2_31"_v, p.window.incoming() + at(own.from, i)))
              : 0.0F;
  }
  keep(0);

  const bool in_turn = variant == "round_robin_heads"_v;
  const std::int64_t outputs = p.query_heads > p.heads ? p.query_heads : p.heads;
  float total_decay = 0;
  for (std::int64_t t = 0; t < own.tokens; ++t) {
    const std::int64_t token = own.row * p.tokens + own.first + t;
    const T* key =
        p.key +
        (token * p.key_heads + (in_turn ? head % p.key_heads : head * p.key_heads / p.heads)) * p.rows;
    const auto decay = [&] {
      for (std::int64_t i = 0; i < p.rows && p.decay != nullptr; ++i) {
        const std::int64_t row = variant == "row_decay_read_per_head"_v ? 0 : i;
        const float logarithm =
            p.decay_at(token * p.decays + (p.decays == p.heads ? head : head * p.rows + row));
        const bool from_sums = variant == "decay_from_running_sums"_v ||
                               (variant == "gated_rule_from_running_sums"_v && p.beta == nullptr);
        if (from_sums && p.decays == p.heads) {
          state[i] *= expf(total_decay + logarithm) * expf(-total_decay);
          if (i + 1 == p.rows) total_decay = t % 64 == 63 ? 0 : total_decay + logarithm;
        } else if (variant == "decay_clamped_at_minus_20"_v) {
          state[i] *= expf(logarithm < -20 ? -20.0F : logarithm);
        } else {
          state[i] *= expf(variant == "decay_clamped"_v ? fminf(logarithm, 0.0F) : logarithm);
        }
      }
    };
    const auto sum_with = [&](const T* weights) {
      Real sum = 0;
      for (std::int64_t n = 0; n < p.rows; ++n) {
        const std::int64_t i = variant == "reversed_sums"_v ? p.rows - 1 - n : n;
        sum += to_float(weights[i]) * state[i];
      }
      return sum;
    };
    const auto write_outputs = [&] {
      for (std::int64_t reader = head * (outputs / p.heads); reader < (head + 1) * (outputs / p.heads);
           ++reader) {
        const std::int64_t query_head = in_turn ? reader % p.query_heads : reader * p.query_heads / outputs;
        const Real sum = sum_with(p.query + (token * p.query_heads + query_head) * p.rows);
        p.output[(token * outputs + reader) * p.columns + column] =
            from_float<T>(static_cast<float>(sum * p.scale));
      }
    };
    // The kernel for more states than a GPU has multiprocessors takes 16 tokens at a time.
    if (variant == "wide_batch_drops_the_tail"_v && p.batch * p.heads > 132 && p.rows % 64 == 0 && t >= 16 &&
        t >= own.tokens / 16 * 16) {
      write_outputs();
      keep(t + 1);
      continue;
    }
    if (variant != "decay_after_update"_v) decay();
    Real change = to_float(p.value[(token * p.heads + head) * p.columns + column]);
    if (p.beta != nullptr) {
      change = to_float(p.beta[token * p.betas + head % p.betas]) * (change - sum_with(key));
    }
    if (variant == "output_before_update"_v) write_outputs();
    for (std::int64_t i = 0; i < p.rows; ++i) state[i] += to_float(key[i]) * change;
    if (variant == "decay_after_update"_v) decay();
    if (variant != "output_before_update"_v) write_outputs();
    keep(t + 1);
    for (std::int64_t i = 0; i < p.rows && variant == "state_rounded_between_tokens"_v; ++i)
      state[i] = rounded_as<T>(static_cast<float>(state[i]));
  }
}

std::size_t workspace_bytes(const CallView& call) {
  const TensorView present = call.output("present_state");
  const std::int64_t states = Sequences(call, call.input("query").extent(0), 0).count;
  return sizeof(double) * states * present.extent(-3) * present.extent(-2) * present.extent(-1);
}

void run(const CallView& call) {
  const TensorView query = call.input("query");
  const TensorView present = call.output("present_state");
  const std::string_view rule = call.string_attribute("update_rule");
  const bool uses_all = chosen() == "rule_ignored"_v;
  const TensorView decay =
      uses_all || rule.starts_with("gated") ? call.optional_input("decay") : TensorView();
  const TensorView beta = uses_all || rule.ends_with("delta") ? call.optional_input("beta") : TensorView();
  const float scale = call.float_attribute("scale");
  const std::int64_t rows = present.extent(-2);
  if (present.size() == 0) return;
  dispatch_float(query.dtype(), [&]<class T>(T) {
    const Recurrence<T> p{
        query.data<T>(),
        call.input("key").data<T>(),
        call.input("value").data<T>(),
        call.optional_input("past_state").data<T>(),
        decay.data<T>(),
        beta.data<T>(),
        call.output("output").data<T>(),
        present.data<T>(),
        query.extent(0),
        query.extent(1),
        call.int_attribute("q_num_heads"),
        call.input("key").extent(2) / rows,
        present.extent(-3),
        rows,
        present.extent(-1),
        decay ? decay.extent(2) : 0,
        beta ? beta.extent(2) : 0,
        scale != 0 ? scale
                   : 1.0F / sqrtf(static_cast<float>(
                                chosen() == "scale_from_value_size"_v ? present.extent(-1) : rows)),
        Window(call),
        present.dtype() == DType::float32,
        decay && decay.dtype() == DType::float32,
        Sequences(call, query.extent(0), query.extent(1))};
    const LaunchShape shape = thread_per_item(p.sequences.count * p.heads * p.columns, call.stream());
    if (is_chunked(chosen())) return launch(chunked_kernel<T>, shape, p, call.workspace<float>());
    if (chosen() == "float64"_v) return launch(column_kernel<T, double>, shape, p, call.workspace<double>());
    launch(column_kernel<T, float>, shape, p, call.workspace<float>());
  });
}

const Registration registration(with_features(
    is_chunked(chosen()) ? "mixed_precision" : "mixed_precision varlen state_slots",
    with_workspace<workspace_bytes>(describe_operator<run>("linear_attention", usual_promises))));

}  // namespace
}  // namespace variants
