// Judged in stages, since errors carried through both projections would allow over a hundred values. The
// hidden values come from the experts that the device chose, if it may choose them, and the output from its
// own scratch.
#include "reference/model/evaluation.hpp"
#include "reference/model/operator.hpp"
#include "reference/operators/moe_routing.hpp"
#include "reference/operators/nvfp4.hpp"

namespace conformance::moe {
namespace {

constexpr std::int64_t header_floats = 32;
constexpr DType bf16 = DType::bfloat16;

struct Sizes {
  explicit Sizes(const Call& call)
      : rows(call.input("input").shape[1]),
        hidden(call.input("input").shape[2]),
        experts(call.input("router_logits").shape[2]),
        width(call.input("gate_up_weights").shape[1] / 2),
        top_k(call.integer("top_k")) {}

  std::int64_t rows, hidden, experts, width, top_k;
};

/// bf(⟨weights, x⟩ · scale) for `count` rows of `packed`, a cache-sized piece at a time.
Bounded project(const Bounded& x, const Tensor& packed, std::int64_t first_row, std::int64_t count,
                const Bounded& scale) {
  constexpr std::int64_t piece = 32;
  Bounded dots(x.rules, x.rows(), count);
  for (std::int64_t done = 0; done < count; done += piece) {
    dots.set_block(0, done,
                   dot_rows(x, nvfp4::decode_rows(packed, first_row + done, std::min(piece, count - done))));
  }
  return round_to(bf16, multiply_in(DType::float32, dots, scale));
}

/// A row per slot: `layer(expert, inputs)` on the row of `inputs` that each slot has. Only experts in use are
/// read.
template <class Layer>
Bounded by_expert(const std::vector<std::int64_t>& slots, const Bounded& inputs, std::int64_t columns,
                  Layer layer) {
  const Eigen::Index slots_per_input = std::ssize(slots) / inputs.rows();
  std::map<std::int64_t, std::vector<Eigen::Index>> users;
  for (Eigen::Index slot = 0; slot < std::ssize(slots); ++slot) {
    users[slots[static_cast<std::size_t>(slot)]].push_back(slot);
  }

  Bounded results(inputs.rules, std::ssize(slots), columns);
  for (const auto& [expert, its_slots] : users) {
    Bounded gathered(inputs.rules, std::ssize(its_slots), inputs.columns());
    Eigen::Index i = 0;
    for (const Eigen::Index slot : its_slots) {
      gathered.set_block(i++, 0, inputs.block(slot / slots_per_input, 0, 1, inputs.columns()));
    }
    const Bounded computed = layer(expert, gathered);
    i = 0;
    for (const Eigen::Index slot : its_slots) results.set_block(slot, 0, computed.block(i++, 0, 1, columns));
  }
  return results;
}

class MtpMoe final : public Operator {
 public:
  MtpMoe()
      : Operator({.id = "mtp_moe",
                  .inputs = {{"input", bf16},
                             {"router_logits", bf16},
                             {"gate_up_weights", DType::uint8},
                             {"down_weights", DType::uint8},
                             {.name = "router_bias",
                              .dtype = DType::float32,
                              .optional = true,
                              .feature = "sigmoid_routing"}},
                  .outputs = {{"output"}, {"scratch"}},
                  .attributes = {{.name = "gate_up_global_scale", .value = 0.0, .required = true},
                                 {.name = "down_global_scale", .value = 0.0, .required = true},
                                 {"top_k", std::int64_t{10}},
                                 {.name = "scoring", .value = "softmax", .feature = "sigmoid_routing"},
                                 {.name = "up_global_scale", .value = 0.0, .feature = "separate_scales"}}}) {}

  TensorSpec output_spec(const Call& call, const std::string& output) const override {
    const Tensor& input = call.input("input");
    const Tensor& weights = call.input("gate_up_weights");
    if (output == "output") return {bf16, input.shape};
    reject_if(input.rank() < 2 || weights.rank() < 2, "a rank is not 3");
    const std::int64_t top_k = std::clamp<std::int64_t>(call.integer("top_k"), 0, 64);
    return {DType::float32,
            {input.shape[input.shape.size() - 2],
             header_floats + top_k * (weights.shape[weights.shape.size() - 2] / 2)}};
  }

  bool takes_uncertain_inputs() const override { return false; }

  RowSplit rows(const Call& call) const override {
    const Sizes n(call);
    const RowAxis activations{{1}, {n.hidden}};
    return {n.rows,
            {{"input", activations},
             {"output", activations},
             {"router_logits", {{1}, {n.experts}}},
             {"scratch", {{}, {header_floats + n.top_k * n.width}}}}};
  }

  // As floats, the indices would be subnormals that any tolerance accepts.
  std::vector<Field> fields(const Call& call, const std::string& output) const override {
    if (output != "scratch") return {};
    const Sizes n(call);
    return {{"experts", DType::int32, n.top_k},
            {"weights", DType::float32, n.top_k},
            {"header_padding", DType::int32, header_floats - 2 * n.top_k},
            {"hidden", bf16, n.top_k * n.width},
            {"padding", DType::int32, n.top_k * n.width / 2}};
  }

  std::string field_name(const Call& call, const std::string& result, std::int64_t index) const override {
    const Sizes n(call);
    if (result == "scratch.experts" || result == "scratch.weights") {
      return "slot " + std::to_string(index % n.top_k);
    }
    if (result != "scratch.hidden") return {};
    return "slot " + std::to_string(index / n.width % n.top_k) + ", feature " +
           std::to_string(index % n.width);
  }

  NamedSizes sizes(const Call& call) const override {
    const Sizes n(call);
    return {{"R", n.rows}, {"H", n.hidden}, {"I", n.width}, {"E", n.experts}};
  }

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    const Sizes n(call);
    const Bounded logits = evaluation.load(call.input("router_logits"), n.experts);
    const Tensor* proposed = evaluation.observed("scratch.experts");
    Router router{n.top_k, call.text("scoring") == "sigmoid", std::nullopt};
    if (call.has("router_bias")) router.bias = evaluation.load(call.input("router_bias"), n.experts);
    std::vector<std::int64_t> slots;
    Bounded weights(evaluation.rules(), n.rows, n.top_k);
    for (std::int64_t row = 0; row < n.rows; ++row) {
      const Route chosen = router.route(
          logits.block(row, 0, 1, n.experts),
          proposed != nullptr ? proposed->integers(row * n.top_k, n.top_k) : std::vector<std::int64_t>());
      slots.insert(slots.end(), chosen.experts.begin(), chosen.experts.end());
      weights.set_block(row, 0, chosen.weights);
    }
    const Bounded hidden = hidden_values(call, evaluation, slots);

    evaluation.expect_exactly("scratch.experts",
                              Tensor::of_integers({DType::int32, {n.rows, n.top_k}}, slots));
    evaluation.expect("scratch.weights", weights, ZeroSign::free);
    evaluation.expect("scratch.hidden", hidden, ZeroSign::free);
    for (const Field& field : fields(call, "scratch")) {
      const TensorSpec spec{field.dtype, {n.rows, field.count}};
      if (field.name.ends_with("padding")) {
        evaluation.expect_exactly("scratch." + field.name,
                                  Tensor::holding(spec, std::vector<std::byte>(spec.bytes())));
      }
    }
    const auto staged = [&](const char* name, const Bounded& own) {
      return evaluation.observed(name) != nullptr ? evaluation.load(*evaluation.observed(name), own.columns())
                                                  : own;
    };
    evaluation.expect("output",
                      combine(call, evaluation, slots, staged("scratch.hidden", hidden),
                              staged("scratch.weights", weights)),
                      ZeroSign::free);
  }

  Draft draw(Dice& dice) const override {
    const std::int64_t rows = dice.extent(9);
    const std::int64_t hidden = 16 * dice.extent(9);
    const std::int64_t width = 16 * dice.extent(5);
    const std::int64_t experts = dice.extent(40);
    const auto weights = [&](std::int64_t count, std::int64_t length) {
      const std::string scales = dice.one_in(5) ? "[0, 255]" : "[32, 64]";
      return DraftInput{{DType::uint8, {experts, count, length * 9 / 16}},
                        R"("fill": {"segments": [{"width": )" + std::to_string(length / 2) +
                            R"(, "fill": {"uniform": [0, 255]}}, {"width": )" + std::to_string(length / 16) +
                            R"(, "fill": {"uniform": )" + scales + "}}]}"};
    };
    return {{{"top_k", dice.extent(std::min<std::int64_t>(experts, 16))},
             {"gate_up_global_scale", dice.pick({0.03125, 0.0371, 1.0})},
             {"down_global_scale", dice.pick({0.0625, 0.0813, 1.0})}},
            {{"input", {{bf16, {1, rows, hidden}}}},
             {"router_logits", {{bf16, {1, rows, experts}}}},
             {"gate_up_weights", weights(2 * width, hidden)},
             {"down_weights", weights(hidden, width)}}};
  }

  void draw_feature(const std::string& feature, Draft& draft, Dice& dice) const override {
    if (feature == "separate_scales") draft.attributes["up_global_scale"] = dice.pick({0.0625, 0.0213, -1.0});
    if (feature != "sigmoid_routing") return;
    draft.attributes["scoring"] = "sigmoid";
    if (!dice.one_in(3))
      draft.inputs["router_bias"] = {{DType::float32, {draft.inputs.at("router_logits").shape[2]}}};
  }

 private:
  static Bounded hidden_values(const Call& call, const Evaluation& evaluation,
                               const std::vector<std::int64_t>& slots) {
    const Sizes n(call);
    const Bounded scale = evaluation.constant(call.real("gate_up_global_scale"));
    const Bounded up_scale =
        call.real("up_global_scale") != 0 ? evaluation.constant(call.real("up_global_scale")) : scale;
    return by_expert(slots, evaluation.load(call.input("input"), n.hidden), n.width,
                     [&](std::int64_t expert, const Bounded& x) {
                       const Bounded gate =
                           project(x, call.input("gate_up_weights"), 2 * expert * n.width, n.width, scale);
                       const Bounded up = project(x, call.input("gate_up_weights"),
                                                  (2 * expert + 1) * n.width, n.width, up_scale);
                       return multiply_in(bf16, round_to(bf16, gate * sigmoid(gate)), up);
                     });
  }

  static Bounded combine(const Call& call, const Evaluation& evaluation,
                         const std::vector<std::int64_t>& slots, const Bounded& hidden,
                         const Bounded& weights) {
    const Sizes n(call);
    const Bounded scale = evaluation.constant(call.real("down_global_scale"));
    const Bounded down = by_expert(slots, hidden, n.hidden, [&](std::int64_t expert, const Bounded& h) {
      return project(h, call.input("down_weights"), expert * n.hidden, n.hidden, scale);
    });
    // A row for each output element, and a column for each slot.
    Bounded weighted(evaluation.rules(), n.rows * n.hidden, n.top_k);
    for (Eigen::Index i = 0; i < weighted.size(); ++i) {
      const Eigen::Index element = i / n.top_k;
      const Eigen::Index slot = element / n.hidden * n.top_k + i % n.top_k;
      weighted.set(
          i, evaluation.rules().multiply_in(bf16, down[slot * n.hidden + element % n.hidden], weights[slot]));
    }
    return row_sums(weighted);
  }

  // The limit of 65,535 rows comes from a launch shape: beyond it a case says may_reject.
  void check_rules(const Call& call) const override {
    for (const auto& [name, tensor] : call.inputs)
      reject_if(name != "router_bias" && tensor.rank() != 3, "a rank is not 3");
    const Sizes n(call);
    const bool uses_sigmoid = call.text("scoring") == "sigmoid";
    reject_if(!uses_sigmoid && call.text("scoring") != "softmax", "scoring is not softmax or sigmoid");
    reject_if(
        call.has("router_bias") && (!uses_sigmoid || call.input("router_bias").shape != Shape{n.experts}),
        "router_bias is not [experts], or is given without sigmoid scoring");
    const auto packed = [](std::int64_t weights) { return weights / nvfp4::block * nvfp4::bytes_per_block; };
    reject_if(call.input("input").shape[0] != 1 || n.rows == 0,
              "input is not [1, R, hidden] with R at least 1");
    reject_if(call.input("router_logits").shape != Shape{1, n.rows, n.experts},
              "router_logits is not [1, R, experts]");
    reject_if(n.hidden == 0 || n.hidden % nvfp4::block != 0 || n.width == 0 || n.width % nvfp4::block != 0,
              "hidden or width is not a positive multiple of 16");
    reject_if(std::max({n.hidden, n.width, n.experts}) > 1 << 24, "hidden, width or experts is above 2^24");
    reject_if(call.input("gate_up_weights").shape != Shape{n.experts, 2 * n.width, packed(n.hidden)},
              "gate_up_weights is not [experts, 2 width, 9 hidden / 16]");
    reject_if(call.input("down_weights").shape != Shape{n.experts, n.hidden, packed(n.width)},
              "down_weights is not [experts, hidden, 9 width / 16]");
    reject_if(n.top_k < 1 || n.top_k > 16 || n.top_k > n.experts,
              "top_k is not 1 to 16, or is above the number of experts");
  }
};

[[maybe_unused]] const bool registered = register_operator(std::make_unique<MtpMoe>());

}  // namespace
}  // namespace conformance::moe
