#include "reference/model/evaluation.hpp"
#include "reference/model/operator.hpp"
#include "reference/operators/recurrent_state.hpp"
#include "reference/operators/sequences.hpp"
#include "reference/operators/state_window.hpp"
#include "reference/operators/typical_state.hpp"

namespace conformance {
namespace {

struct Sizes {
  /// Best effort for an invalid call.
  explicit Sizes(const Call& call)
      : query_heads(std::clamp<std::int64_t>(call.integer("q_num_heads"), 1, largest_int32)),
        states(std::clamp<std::int64_t>(call.integer("kv_num_heads"), 1, largest_int32)) {
    for (const char* name : {"query", "key", "value"})
      reject_if(call.input(name).rank() != 3, "query, key or value is not rank 3");
    batch = call.input("query").shape[0];
    tokens = call.input("query").shape[1];
    key_size = call.input("query").shape[2] / query_heads;
    value_size = call.input("value").shape[2] / states;
    key_heads = call.input("key").shape[2] / std::max<std::int64_t>(key_size, 1);
    state_rows = state_count(call, batch);
  }

  std::int64_t output_heads() const { return std::max(query_heads, states); }
  Shape state() const { return {state_rows, states, key_size, value_size}; }

  std::int64_t query_heads, states, batch, tokens, key_size, value_size, key_heads, state_rows;
};

bool is_gated(const Call& call) {
  return call.text("update_rule") == "gated" || call.text("update_rule") == "gated_delta";
}
bool is_delta(const Call& call) {
  return call.text("update_rule") == "delta" || call.text("update_rule") == "gated_delta";
}

/// Takes each state through the call's tokens.
class Recurrence {
 public:
  Recurrence(const Call& call, const Evaluation& evaluation)
      : output(evaluation.rules(), call.outputs.at("output").size() / Sizes(call).value_size,
               Sizes(call).value_size),
        present(zeros(evaluation.rules(), call.outputs.at("present_state").size() / output.columns(),
                      output.columns())),
        sizes_(call),
        window_(call),
        state_type_(call.outputs.at("present_state").dtype),
        scale_(call.real("scale") != 0 ? call.real("scale")
                                       : 1 / std::sqrt(static_cast<double>(sizes_.key_size))),
        past_(call.has("past_state")
                  ? evaluation.copy(window_.incoming(call.input("past_state")), sizes_.value_size)
                  : zeros(evaluation.rules(), present.rows() / window_.slots(), sizes_.value_size)) {
    const auto by_token = [&](const char* name) {
      return evaluation.copy(call.input(name), call.input(name).shape[2]).value;
    };
    query_ = by_token("query");
    key_ = by_token("key");
    value_ = by_token("value");
    if (is_gated(call)) decay_ = by_token("decay");
    if (is_delta(call)) beta_ = by_token("beta");
    const Arithmetic& rules = evaluation.rules();
    if (call.has("state_indices")) present = past_;
    for (const Sequence& sequence : sequences_of(call, sizes_.batch, sizes_.tokens)) {
      for (std::int64_t head = 0; head < sizes_.states && !sequence.is_padding(); ++head)
        rules.is_typical() ? run<TypicalState>(sequence, head) : run<RecurrentState>(sequence, head);
    }
  }

  std::optional<Bounded> passed_through() const {
    return window_.passed_through(sizes_.tokens, present, as_operand(past_));
  }

  Bounded output;   ///< A row for each head of each token.
  Bounded present;  ///< The states, one below the other.

 private:
  /// A chunked form solves a triangular system, for whose error no useful bound is known. At the grade that
  /// allows it, only the yardstick judges what a token has changed.
  Bounded allowing_chunks(Bounded bounds) const {
    if (!output.rules.allows(Allowance::chunked_recurrence) || output.rules.is_typical()) return bounds;
    for (Eigen::Index i = 0; i < bounds.size(); ++i) {
      if (!std::isnan(bounds[i].value)) bounds.set(i, Bound::unconstrained());
    }
    return bounds;
  }

  template <class State>
  void run(const Sequence& sequence, std::int64_t head) {
    const std::int64_t rows = sizes_.key_size;
    const std::int64_t plane = sequence.state * sizes_.states + head;
    const std::int64_t readers = sizes_.output_heads() / sizes_.states;
    const auto keep = [&](std::int64_t done, const auto& state) {
      const std::int64_t slot = window_.slot_after(done, sequence.tokens);
      if (slot >= 0) present.set_block(slot * past_.rows() + plane * rows, 0, state());
    };
    const Bounded initial = past_.block(plane * rows, 0, rows, sizes_.value_size);
    keep(0, [&] { return as_operand(initial); });

    State state(as_operand(initial));
    if constexpr (std::same_as<State, TypicalState>) state.stored_as = state_type_;
    for (std::int64_t t = 0; t < sequence.tokens; ++t) {
      const std::int64_t token = sequence.row * sizes_.tokens + sequence.first + t;
      step(state, token, head);
      for (std::int64_t reader = head * readers; reader < (head + 1) * readers; ++reader) {
        const std::int64_t query_head = reader * sizes_.query_heads / sizes_.output_heads();
        output.set_block(
            token * sizes_.output_heads() + reader, 0,
            allowing_chunks(state.read(query_.row(token).segment(query_head * rows, rows), scale_)));
      }
      keep(t + 1, [&] { return allowing_chunks(state.bounds()); });
    }
  }

  void step(auto& state, std::int64_t token, std::int64_t head) const {
    const std::int64_t rows = sizes_.key_size;
    if (decay_.cols() == sizes_.states) {
      state.decay(RecurrentState::Column::Constant(rows, decay_(token, head)));
    } else if (decay_.cols() > 0) {
      state.decay(decay_.row(token).segment(head * rows, rows));
    }
    const RecurrentState::Column key =
        key_.row(token).segment(head * sizes_.key_heads / sizes_.states * rows, rows);
    const RecurrentState::Row value = value_.row(token).segment(head * sizes_.value_size, sizes_.value_size);
    if (beta_.cols() > 0) {
      state.add_delta(key, value, beta_(token, beta_.cols() == 1 ? 0 : head));
    } else {
      state.add(key, value);
    }
  }

  Sizes sizes_;
  StateWindow window_;
  DType state_type_;
  double scale_;
  Bounded past_;
  // A row for each token. The last two have no columns unless the rule uses them.
  Array query_, key_, value_, decay_, beta_;
};

class LinearAttention final : public Operator {
 public:
  LinearAttention()
      : Operator(
            {.id = "linear_attention",
             .inputs = with_sequence_inputs({{"query"},
                                             {"key"},
                                             {"value"},
                                             {.name = "past_state", .optional = true, .may_be_float32 = true},
                                             {.name = "decay", .optional = true, .may_be_float32 = true},
                                             {.name = "beta", .optional = true}}),
             .outputs = {{"output"}, {"present_state", {"past_state"}}},
             .attributes = {{"q_num_heads", 0, true},
                            {"kv_num_heads", 0, true},
                            {"update_rule", "gated_delta"},
                            {"scale", 0.0},
                            {"chunk_size", 64},
                            {"state_window", 0}}}) {}

  TensorSpec output_spec(const Call& call, const std::string& output) const override {
    const Sizes sizes(call);
    const DType type = call.input("query").dtype;
    if (output != "output") return {state_type(call, type), StateWindow(call).before(sizes.state())};
    return {type, {sizes.batch, sizes.tokens, element_count({sizes.output_heads(), sizes.value_size})}};
  }

  NamedSizes sizes(const Call& call) const override {
    const Sizes n(call);
    return {{"B", n.batch},
            {"L", n.tokens},
            {"Hk", n.key_heads},
            {"dk", n.key_size},
            {"dv", n.value_size},
            {"decays a head", call.has("decay") ? call.input("decay").shape[2] / n.states : 0}};
  }

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    if (Sizes(call).value_size == 0) return;
    Recurrence recurrence(call, evaluation);
    leave_open(recurrence.output, unspecified(call, "output"));
    evaluation.expect("output", std::move(recurrence.output), ZeroSign::free);
    std::optional<Bounded> alternative = recurrence.passed_through();
    evaluation.expect("present_state", std::move(recurrence.present), ZeroSign::free, std::move(alternative));
  }

  bool takes_uncertain_inputs() const override { return false; }

  std::vector<ElementRange> unspecified(const Call& call, const std::string& output) const override {
    if (output != "output" || !call.has("state_indices")) return {};
    const Sizes sizes(call);
    const std::int64_t width = sizes.output_heads() * sizes.value_size;
    std::vector<ElementRange> ranges;
    for (const Sequence& own : sequences_of(call, sizes.batch, sizes.tokens)) {
      if (own.is_padding())
        ranges.push_back({(own.row * sizes.tokens + own.first) * width, own.tokens * width});
    }
    return ranges;
  }

  std::optional<Pool> pool(const Call& call) const override { return state_pool(call); }

  RowSplit rows(const Call& call) const override {
    if (has_indexed_sequences(call)) return {};
    const Sizes sizes(call);
    const RowAxis of_state{StateWindow(call).before({}), {sizes.states, sizes.key_size, sizes.value_size}};
    RowSplit split{sizes.batch, {{"past_state", of_state}, {"present_state", of_state}}};
    for (const char* name : {"query", "key", "value", "decay", "beta"}) {
      if (call.has(name)) split.axes[name] = {{}, {sizes.tokens, call.input(name).shape[2]}};
    }
    split.axes["output"] = {{}, {sizes.tokens, sizes.output_heads() * sizes.value_size}};
    return split;
  }

  bool allows_in_place(const Call& call) const override { return !StateWindow(call).has_axis(); }

  // A kernel may give a state one block, with a thread per row or column and the whole in shared memory.
  bool may_be_refused(const Call& call) const override {
    const Sizes sizes(call);
    const std::int64_t longer = std::max(sizes.key_size, sizes.value_size);
    return longer > 1024 || 4 * (sizes.key_size * sizes.value_size + sizes.key_size + longer) > 227 << 10;
  }

  Draft draw(Dice& dice) const override {
    const DType type = dice.float_type();
    const std::int64_t batch = dice.count(3);
    const std::int64_t tokens = dice.count(33);
    const std::int64_t key_heads = dice.extent(2);
    const std::int64_t states = key_heads * dice.extent(3);
    const std::int64_t query_heads = dice.pick({states, key_heads, std::int64_t{1}, 2 * states, 3 * states});
    const std::int64_t rows = dice.extent(130);
    const std::int64_t columns = dice.count(3000 / std::max<std::int64_t>(rows, 23));
    const std::int64_t window = dice.one_in(2) ? 0 : dice.between(1, 8);
    const std::string rule = dice.pick({"linear", "gated", "delta", "gated_delta"});
    const auto per_token = [&](std::int64_t width, const std::string& usual) {
      return DraftInput{{type, {batch, tokens, width}}, dice.one_in(6) ? "" : usual};
    };
    const double unit_key = std::sqrt(3.0 / static_cast<double>(rows));
    Draft draft{{{"q_num_heads", query_heads},
                 {"kv_num_heads", states},
                 {"update_rule", rule},
                 {"state_window", window},
                 {"scale", dice.pick({0.0, 0.0, 1.0, -0.25})}},
                {{"query", per_token(query_heads * rows, "")},
                 {"key", per_token(key_heads * rows, uniform_in(-unit_key, unit_key))},
                 {"value", per_token(states * columns, "")}}};
    if (rule.starts_with("gated") || dice.one_in(4))
      draft.inputs["decay"] = per_token(dice.pick({states, states * rows}), uniform_in(-2, 0));
    if (rule.ends_with("delta") || dice.one_in(4))
      draft.inputs["beta"] = per_token(dice.pick<std::int64_t>({states, 1}), uniform_in(0, 1));
    if (!dice.one_in(3)) {
      draft.inputs["past_state"] = {{type, StateWindow(window).before({batch, states, rows, columns})}};
    }
    return draft;
  }

  void draw_feature(const std::string& feature, Draft& draft, Dice& dice) const override {
    Operator::draw_feature(feature, draft, dice);
    draw_sequences(feature, draft, dice, {"query", "key", "value", "decay", "beta"}, 1);
  }

 private:
  void check_rules(const Call& call) const override {
    const Sizes sizes(call);
    const auto is_per_token = [&](const char* name, std::int64_t width) {
      return call.input(name).shape == Shape{sizes.batch, sizes.tokens, width};
    };
    reject_if(
        sizes.query_heads != call.integer("q_num_heads") || sizes.states != call.integer("kv_num_heads"),
        "a head count is not a positive int32");
    reject_if(!is_gated(call) && !is_delta(call) && call.text("update_rule") != "linear",
              "update_rule is unknown");
    StateWindow(call).check();
    check_sequences(call, sizes.batch, sizes.tokens);
    reject_if(sizes.key_size == 0 || sizes.key_heads == 0, "the last axis of query or key holds no head");
    reject_if(!is_per_token("query", sizes.query_heads * sizes.key_size) ||
                  !is_per_token("key", sizes.key_heads * sizes.key_size) ||
                  !is_per_token("value", sizes.states * sizes.value_size),
              "query, key and value disagree in B or L, or are not whole heads");
    reject_if(sizes.output_heads() % std::min(sizes.query_heads, sizes.states) != 0,
              "neither head count divides the other");
    reject_if(sizes.states % sizes.key_heads != 0, "the key heads do not divide kv_num_heads");
    reject_if(is_gated(call) && !call.has("decay"), "a gated rule needs decay");
    reject_if(is_delta(call) && !call.has("beta"), "a delta rule needs beta");
    reject_if(call.has("decay") && !is_per_token("decay", sizes.states) &&
                  !is_per_token("decay", element_count({sizes.states, sizes.key_size})),
              "decay is neither per head nor per state row");
    reject_if(call.has("beta") && !is_per_token("beta", sizes.states) && !is_per_token("beta", 1),
              "beta is neither per head nor per token");
    reject_if(
        call.has("past_state") && call.input("past_state").shape != StateWindow(call).before(sizes.state()),
        "past_state is not shaped like the state");
  }
};

[[maybe_unused]] const bool registered = register_operator(std::make_unique<LinearAttention>());

}  // namespace
}  // namespace conformance
