#include "reference/model/evaluation.hpp"
#include "reference/model/operator.hpp"
#include "reference/operators/sequences.hpp"
#include "reference/operators/state_window.hpp"

namespace conformance {
namespace {

/// Where the elements of an input, an output or one state lie.
struct Layout {
  bool channels_last;
  std::int64_t channels;
  std::int64_t length;

  std::int64_t at(std::int64_t row, std::int64_t channel, std::int64_t time) const {
    return channels_last ? (row * length + time) * channels + channel
                         : (row * channels + channel) * length + time;
  }
};

struct Sizes {
  /// Best effort for an invalid call.
  explicit Sizes(const Call& call) : channels_last(call.flag("channels_last")) {
    const Shape& shape = call.input("input").shape;
    const Shape& weight = call.input("weight").shape;
    reject_if(shape.size() < 3, "input's rank is below 3");
    batch = shape[0];
    tokens = shape[channels_last ? 1 : 2];
    channels = channels_last ? element_count({shape.begin() + 2, shape.end()}) : shape[1];
    taps = weight.empty() ? 1 : weight.back();
    dilation = call.integer("dilation");
    reject_if(__builtin_mul_overflow(std::max<std::int64_t>(taps - 1, 0), std::max<std::int64_t>(dilation, 1),
                                     &carried) ||
                  carried > largest_int32,
              "the state is longer than 2^31 - 1");
    state = shape;
    state[0] = state_count(call, batch);
    state[channels_last ? 1 : 2] = carried;
  }

  bool channels_last;
  std::int64_t batch, tokens, channels, taps, dilation, carried = 0;
  Shape state;
};

/// bias + the sum of weight * input, in any order and with or without fused multiply-add.
class TapSum {
 public:
  explicit TapSum(Bound bias) { add(bias, {1, 0}); }

  void add(Bound weight, Bound input) {
    const double term = weight.value * input.value;
    value_ += term;
    if (std::isfinite(term)) magnitudes_ += std::fabs(term);
    if (weight.radius > 0) radii_ += weight.radius * input.reach();
    if (input.radius > 0) radii_ += input.radius * weight.reach();
  }

  Bound bound(const Arithmetic& rules, std::int64_t taps) const {
    if (std::isnan(value_)) return {value_, 0};
    if (magnitudes_ >= rules.overflow_limit()) return Bound::unconstrained();
    // Eager code stores each product.
    return rules.dot(value_, radii_ + rules.storage_unit() * magnitudes_, magnitudes_, taps + 1);
  }

 private:
  double value_ = 0;
  double radii_ = 0;
  double magnitudes_ = 0;
};

class CausalConvWithState final : public Operator {
 public:
  CausalConvWithState()
      : Operator({.id = "causal_conv_with_state",
                  .inputs = with_sequence_inputs(
                      {{"input"},
                       {"weight"},
                       {.name = "bias", .optional = true},
                       {.name = "past_state", .optional = true, .may_be_float32 = true}}),
                  .outputs = {{"output"}, {"present_state", {"past_state"}}},
                  .attributes = {{"activation", "none"},
                                 {"ndim", 1},
                                 {"state_window", 0},
                                 {"dilation", 1},
                                 {"channels_last", 0}}}) {}

  TensorSpec output_spec(const Call& call, const std::string& output) const override {
    const Tensor& input = call.input("input");
    if (output == "output") return input.spec();
    return {state_type(call, input.dtype), StateWindow(call).before(Sizes(call).state)};
  }

  NamedSizes sizes(const Call& call) const override {
    const Sizes n(call);
    return {{"B", n.batch}, {"C", n.channels}, {"L", n.tokens}, {"K", n.taps}};
  }

  bool rounds_once() const override { return true; }

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    const Sizes sizes(call);
    const StateWindow window(call);
    const Arithmetic& rules = evaluation.rules();
    const Layout of_input{sizes.channels_last, sizes.channels, sizes.tokens};
    const Layout of_state{sizes.channels_last, sizes.channels, sizes.carried};
    const Bounded input = evaluation.copy(call.input("input"), 1);
    const Bounded weight = evaluation.load(call.input("weight"), 1);
    const Bounded bias =
        call.has("bias") ? evaluation.load(call.input("bias"), 1) : zeros(rules, sizes.channels, 1);
    const Bounded past = call.has("past_state")
                             ? evaluation.copy(window.incoming(call.input("past_state")), 1)
                             : zeros(rules, element_count(sizes.state), 1);
    Bounded sums = zeros(rules, input.size(), 1);
    Bounded present = call.has("state_indices") ? past : zeros(rules, window.slots() * past.size(), 1);
    const auto convolve = [&](const Sequence& own, std::int64_t channel) {
      const auto history = [&](std::int64_t i) {
        return i < sizes.carried ? past[of_state.at(own.state, channel, i)]
                                 : input[of_input.at(own.row, channel, own.first + i - sizes.carried)];
      };
      for (std::int64_t t = 0; t < own.tokens; ++t) {
        TapSum sum(bias[channel]);
        for (std::int64_t k = 0; k < sizes.taps; ++k) {
          sum.add(weight[channel * sizes.taps + k], rules.load(history(t + k * sizes.dilation)));
        }
        sums.set(of_input.at(own.row, channel, own.first + t), sum.bound(rules, sizes.taps));
      }
      for (std::int64_t done = own.tokens; done >= 0 && window.slot_after(done, own.tokens) >= 0; --done) {
        for (std::int64_t i = 0; i < sizes.carried; ++i) {
          present.set(window.slot_after(done, own.tokens) * past.size() + of_state.at(own.state, channel, i),
                      history(done + i));
        }
      }
    };
    for (const Sequence& sequence : sequences_of(call, sizes.batch, sizes.tokens)) {
      for (std::int64_t channel = 0; channel < sizes.channels && !sequence.is_padding(); ++channel)
        convolve(sequence, channel);
    }
    if (call.text("activation") != "none") sums = sums * sigmoid(sums);
    leave_open(sums, unspecified(call, "output"));
    evaluation.expect("output", std::move(sums), ZeroSign::free);
    std::optional<Bounded> alternative = window.passed_through(sizes.tokens, present, past);
    evaluation.expect("present_state", std::move(present), ZeroSign::checked, std::move(alternative));
  }

  std::vector<ElementRange> unspecified(const Call& call, const std::string& output) const override {
    if (output != "output" || !call.has("state_indices")) return {};
    const Sizes sizes(call);
    const Layout layout{sizes.channels_last, sizes.channels, sizes.tokens};
    std::vector<ElementRange> ranges;
    for (const Sequence& own : sequences_of(call, sizes.batch, sizes.tokens)) {
      const std::int64_t runs = sizes.channels_last || own.tokens == sizes.tokens ? 1 : sizes.channels;
      for (std::int64_t channel = 0; channel < runs && own.is_padding(); ++channel)
        ranges.push_back({layout.at(own.row, channel, own.first), own.tokens * sizes.channels / runs});
    }
    return ranges;
  }

  std::optional<Pool> pool(const Call& call) const override { return state_pool(call); }

  RowSplit rows(const Call& call) const override {
    if (has_indexed_sequences(call)) return {};
    const Sizes sizes(call);
    const StateWindow window(call);
    if (sizes.batch == 1 && !sizes.channels_last) {
      const RowAxis of_input{{1}, {sizes.tokens}};
      const RowAxis of_state{window.before({1}), {sizes.carried}};
      return {sizes.channels,
              {{"input", of_input},
               {"output", of_input},
               {"weight", {{}, {1, sizes.taps}}},
               {"bias", {}},
               {"past_state", of_state},
               {"present_state", of_state}}};
    }
    const Shape& shape = call.input("input").shape;
    const RowAxis of_input{{}, {shape.begin() + 1, shape.end()}};
    const RowAxis of_state{window.before({}), {sizes.state.begin() + 1, sizes.state.end()}};
    return {
        sizes.batch,
        {{"input", of_input}, {"output", of_input}, {"past_state", of_state}, {"present_state", of_state}}};
  }

  bool allows_in_place(const Call& call) const override { return !StateWindow(call).has_axis(); }

  // A kernel may hold a channel in shared memory, and put the channels on a grid's y axis.
  bool may_be_refused(const Call& call) const override {
    const Sizes sizes(call);
    return sizes.tokens + sizes.carried > 58000 || sizes.channels > 65535;
  }

  Draft draw(Dice& dice) const override {
    const DType type = dice.float_type();
    const std::int64_t batch = dice.count(4);
    const std::int64_t channels = dice.count(70);
    const std::int64_t tokens = dice.count(200);
    const std::int64_t taps = dice.one_in(2) ? 4 : dice.extent(9);
    const std::int64_t dilation = dice.one_in(3) ? dice.extent(5) : 1;
    const std::int64_t last = dice.between(0, 1);
    const std::int64_t window = dice.one_in(2) ? 0 : dice.between(1, 8);
    const auto with_length = [&](std::int64_t length) {
      return last == 1 ? Shape{batch, length, channels} : Shape{batch, channels, length};
    };
    Draft draft{{{"activation", dice.pick({"none", "silu", "swish"})},
                 {"dilation", dilation},
                 {"channels_last", last},
                 {"state_window", window}},
                {{"input", {{type, with_length(tokens)}}}, {"weight", {{type, {channels, 1, taps}}}}}};
    if (dice.one_in(2)) draft.inputs["bias"] = {{type, {channels}}};
    if (!dice.one_in(3)) {
      draft.inputs["past_state"] = {{type, StateWindow(window).before(with_length((taps - 1) * dilation))}};
    }
    return draft;
  }

  void draw_feature(const std::string& feature, Draft& draft, Dice& dice) const override {
    Operator::draw_feature(feature, draft, dice);
    draw_sequences(feature, draft, dice, {"input"},
                   std::get<std::int64_t>(draft.attributes.at("channels_last")) == 1 ? 1 : 2);
  }

 private:
  void check_rules(const Call& call) const override {
    const std::string& activation = call.text("activation");
    reject_if(activation != "none" && activation != "silu" && activation != "swish",
              "activation is not none, silu or swish");
    reject_if(call.integer("ndim") != 1, "ndim is not 1");
    reject_if(call.integer("dilation") < 1, "dilation is below 1");
    reject_if(call.integer("channels_last") != 0 && !call.flag("channels_last"),
              "channels_last is not 0 or 1");
    StateWindow(call).check();
    const Sizes sizes(call);
    check_sequences(call, sizes.batch, sizes.tokens);
    reject_if(!sizes.channels_last && call.input("input").rank() != 3, "input's rank is not 3");
    reject_if(call.input("weight").shape != Shape{sizes.channels, 1, sizes.taps}, "weight is not (C, 1, K)");
    reject_if(sizes.taps == 0, "K is 0");
    reject_if(call.has("bias") && call.input("bias").shape != Shape{sizes.channels}, "bias is not (C)");
    reject_if(
        call.has("past_state") && call.input("past_state").shape != StateWindow(call).before(sizes.state),
        "past_state is not shaped like the state");
  }
};

[[maybe_unused]] const bool registered = register_operator(std::make_unique<CausalConvWithState>());

}  // namespace
}  // namespace conformance
