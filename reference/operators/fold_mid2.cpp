#include <algorithm>
#include <limits>

#include "reference/model/evaluation.hpp"
#include "reference/operators/fold_state.hpp"

namespace conformance::fold {
namespace {

constexpr std::int64_t largest_int64 = std::numeric_limits<std::int64_t>::max();

/// What a call decides from its inputs.
struct Step {
  explicit Step(const Call& call)
      : rows(call.integer("head_rows")),
        tokens(words_of(call.input("next_tokens"))),
        ctl(words_of(call.input("ctl"))),
        live(is_live(call)),
        length(live ? ctl[committed] : 0),
        cached(live ? ctl[cache_length] : 0) {
    // The limits are moved to the side where they cannot overflow.
    if (cached < 0 || cached > call.integer("head_capacity") - rows || (live && std::ssize(tokens) > rows)) {
      raised |= bad_cache_length;
    }
    if (length < 0 || length >= call.input("cos_cache").shape[0] - rows) raised |= bad_committed_length;
    if (live && (!Ring(call).is_valid() || ctl[counter] < 0 || ctl[counter] == largest_int64)) {
      raised |= bad_ring;
    }
    while (commits() && matches + 1 < std::ssize(tokens) &&
           token(matches) == call.input("input_ids").integer_at(matches + 1)) {
      ++matches;
    }
  }

  bool commits() const { return live && raised == 0; }
  std::optional<std::int64_t> record() const {
    return commits() ? std::optional(ctl[counter]) : std::nullopt;
  }
  /// The last token stands in for those that are absent.
  std::int64_t token(std::int64_t j) const {
    return tokens[std::min(static_cast<std::size_t>(j), tokens.size() - 1)];
  }
  std::uint64_t low_half(std::int64_t j) const {
    return j < std::ssize(tokens) ? static_cast<std::uint32_t>(token(j)) : 0;
  }

  std::int64_t rows;
  Words tokens;
  Words ctl;
  bool live;
  std::int64_t length;
  std::int64_t cached;
  std::int64_t raised = 0;
  std::int64_t matches = 0;
};

class FoldMid2 final : public FoldOperator {
 public:
  FoldMid2()
      : FoldOperator(
            {.id = "fold_mid2",
             .inputs = {{"next_tokens", DType::int64},
                        {"input_ids", DType::int64},
                        {"status", DType::int32},
                        {"ctl", DType::int64, false, "updated_ctl"},
                        {"ctx_commit", DType::int64, false, "updated_ctx_commit"},
                        {"ctx_a", DType::int64},
                        {"ctx_b", DType::int64},
                        {"ptrs", DType::int64},
                        {"cos_cache", DType::bfloat16},
                        {"sin_cache", DType::bfloat16}},
             .outputs = {{"head_ids"},
                         {"head_c"},
                         {"slot_ids"},
                         {"seqlens"},
                         {"cos_out"},
                         {"sin_out"},
                         {"sel"},
                         {.name = "updated_ctl",
                          .in_place_over = {"ctl"},
                          .optional = true,
                          .in_place_required = true},
                         {.name = "updated_ctx_commit",
                          .in_place_over = {"ctx_commit"},
                          .optional = true,
                          .in_place_required = true}},
             .attributes = {{"head_rows", std::int64_t{2}}, {"head_capacity", std::int64_t{262144}}}}) {}

  TensorSpec output_spec(const Call& call, const std::string& output) const override {
    const std::int64_t rows = std::clamp<std::int64_t>(call.integer("head_rows"), 0, 64);
    if (output.starts_with("updated_")) return {DType::int64, call.input(output.substr(8)).shape};
    if (output == "head_ids" || output == "slot_ids") return {DType::int64, {1, rows}};
    if (output == "cos_out" || output == "sin_out") {
      const Tensor& cache = call.input("cos_cache");
      return {DType::bfloat16, {1, rows, cache.rank() > 0 ? cache.shape.back() : 1}};
    }
    return {output == "sel" ? DType::int64 : DType::int32, {1}};
  }

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    const Step step(call);
    expect_head(call, step, evaluation);
    Words ctl = step.ctl;
    Words context = words_of(call.input("ctx_commit"));
    Words record;
    if (step.raised != 0) {
      ctl[errors] |= step.raised;
      ctl[muted] = 1;
    } else if (step.live) {
      const std::int64_t a = step.matches;
      const std::int64_t status = status_of(call);
      ctl[pending] = step.token(a);
      ctl[committed] += a + 1;
      ctl[counter] += 1;
      ctl[errors] |= status != 0 ? bad_status : 0;
      ctl[accepted] = a;
      ctl[cache_length] += a + 1;
      context = a == 1 ? words_of(call.input("ctx_b")) : call.input("ctx_a").integers(2 * a, 2);
      record = {Ring(call).read(step.ctl[counter])[0],
                step.token(0),
                step.token(1),
                a,
                status,
                ctl[pending],
                ctl[committed],
                static_cast<std::int64_t>(step.low_half(2) | step.low_half(3) << 32)};
    }
    expect_state(call, evaluation, "ctl", ctl);
    expect_state(call, evaluation, "ctx_commit", context);
    Ring(call).expect(evaluation, step.record(), record);
  }

  std::vector<AddressUse> address_uses(const Call& call) const override {
    return {Ring(call).use(Step(call).record())};
  }

  // Speculation must leave the state that decoding the accepted tokens one at a time leaves.
  std::vector<Chain> chains(const Call& call) const override {
    const Step step(call);
    const std::int64_t a = step.matches;
    const bool fits = step.commits() && step.cached + a <= call.integer("head_capacity") - step.rows &&
                      step.length + a < call.input("cos_cache").shape[0] - step.rows &&
                      step.ctl[counter] < largest_int64 - a;
    if (!fits || step.tokens.size() == 1) return {};

    const std::string prefix = call.wants("updated_ctl") ? "updated_" : "";
    Chain chain{Chain::Kind::equivalent, {}, "plain_decoding"};
    chain.compared = {{prefix + "ctl", {pending, committed, muted, errors, cache_length}},
                      {prefix + "ctx_commit", {0, 1}}};
    chain.constants = {
        {prefix + "ctl", call.input("ctl")},
        {prefix + "ctx_commit", call.input("ctx_commit")},
        {"spare_ring", Tensor::of_integers({DType::int64, {record_words}}, Words(record_words))},
        {"spare_ptrs", Tensor::of_integers({DType::int64, {2}}, {0, 1})}};
    chain.constants.at("spare_ring").memory = Memory::mapped;
    chain.constants.at("spare_ptrs").addresses = {{0, "spare_ring", 0}};
    for (std::int64_t j = 0; j <= a; ++j) {
      // A step of one token commits the first pair of ctx_a, so that is where this position's context goes.
      const std::string context = "context_" + std::to_string(j);
      Words pairs = j == 1 ? words_of(call.input("ctx_b")) : call.input("ctx_a").integers(2 * j, 2);
      pairs.resize(8);
      chain.constants.emplace(context, Tensor::of_integers({DType::int64, {8}}, pairs));
      Node node{signature().id,
                {{"next_tokens", "next_tokens", Shape{1}, j},
                 {"input_ids", "input_ids", Shape{1}, j},
                 {"ctl", prefix + "ctl"},
                 {"ctx_commit", prefix + "ctx_commit"},
                 {"ctx_a", context},
                 {"ptrs", "spare_ptrs"}},
                {},
                call.attributes};
      for (const char* name : {"status", "ctx_b", "cos_cache", "sin_cache"}) {
        node.inputs.push_back({name, name});
      }
      for (const OutputParameter& output : signature().outputs) {
        if (!output.optional) node.outputs.push_back({output.name, output.name});
      }
      chain.nodes.push_back(std::move(node));
    }
    return {chain};
  }

  Draft draw(Dice& dice) const override {
    const std::int64_t rows = dice.between(2, 4);
    const std::int64_t tokens = dice.one_in(6) ? dice.extent(70) : dice.between(1, rows);
    const std::int64_t positions = 4 + dice.extent(60);
    Draft draft = draw_state(dice, positions);
    draft.attributes = {{"head_rows", rows}, {"head_capacity", dice.pick({positions, std::int64_t{262144}})}};
    const std::string likely_equal = R"("fill": {"choice": [5, 5, 5, 5, 5, 4294967301, -1]})";
    draft.inputs["next_tokens"] = {{DType::int64, {tokens}}, likely_equal};
    draft.inputs["input_ids"] = {{DType::int64, {tokens + dice.between(0, 2)}}, likely_equal};
    draft.inputs["ctx_commit"] = draft.inputs["ctx_b"] = {{DType::int64, {2}}};
    draft.inputs["ctx_a"] = {{DType::int64, {2 * rows + dice.between(0, 1)}}};
    draft.inputs["cos_cache"] =
        draft.inputs["sin_cache"] = {{DType::bfloat16, {positions, dice.extent(300)}}};
    if (dice.one_in(2)) draft.optional_outputs = {"updated_ctl", "updated_ctx_commit"};
    return draft;
  }

 private:
  static void expect_head(const Call& call, const Step& step, Evaluation& evaluation) {
    const bool valid = step.raised == 0;
    const auto expect = [&](const char* output, auto element) {
      const TensorSpec& spec = call.outputs.at(output);
      Words words;
      for (std::int64_t j = 0; j < spec.size(); ++j) words.push_back(valid ? element(j) : 0);
      evaluation.expect_exactly(output, Tensor::of_integers(spec, words));
    };
    expect("head_ids", [&](std::int64_t j) { return step.token(j); });
    expect("slot_ids", [&](std::int64_t j) { return step.cached + j; });
    expect("head_c", [&](std::int64_t) { return step.cached; });
    expect("seqlens", [&](std::int64_t) { return step.cached + step.rows - 1; });
    evaluation.expect_exactly("sel",
                              Tensor::of_integers(call.outputs.at("sel"), {valid ? step.matches : -1}));
    for (const std::string function : {"cos", "sin"}) {
      const TensorSpec& spec = call.outputs.at(function + "_out");
      evaluation.expect_exactly(
          function + "_out",
          valid ? call.input(function + "_cache").view(spec.shape, (step.length + 1) * spec.shape[2])
                : Tensor::holding(spec, std::vector<std::byte>(spec.bytes())));
    }
  }

  void check_rules(const Call& call) const override {
    const auto size = [&](const char* name) { return call.input(name).size(); };
    const std::int64_t rows = call.integer("head_rows");
    const Tensor& cos = call.input("cos_cache");
    reject_if(rows < 2 || rows > 4, "head_rows is not 2 to 4");
    reject_if(call.integer("head_capacity") < rows || call.integer("head_capacity") > largest_int32,
              "head_capacity is not head_rows to 2^31 - 1");
    reject_if(size("next_tokens") < 1 || size("next_tokens") > largest_int32, "S is not 1 to 2^31 - 1");
    reject_if(size("input_ids") < size("next_tokens"), "input_ids has fewer than S elements");
    reject_if(size("status") > largest_int32, "status has more than 2^31 - 1 elements");
    reject_if(size("ctl") < (rows > 2 ? 16 : 8),
              "ctl has fewer than 8 words, or 16 when head_rows is above 2");
    reject_if(size("ctx_commit") != 2 || size("ctx_b") != 2 || size("ptrs") != 2,
              "ctx_commit, ctx_b or ptrs does not have 2 elements");
    reject_if(size("ctx_a") < (rows > 2 ? 2 * rows : 2),
              "ctx_a has fewer than 2 elements, or 2 R when head_rows is above 2");
    reject_if(cos.rank() != 2 || call.input("sin_cache").shape != cos.shape,
              "the caches are not both [P, W]");
    reject_if(cos.size() == 0 || cos.shape[0] > largest_int32 || cos.shape[1] > largest_int32,
              "P or W is not 1 to 2^31 - 1");
    reject_if(call.wants("updated_ctl") != call.wants("updated_ctx_commit"),
              "only one of the two state outputs is requested");
  }
};

[[maybe_unused]] const bool registered = register_operator(std::make_unique<FoldMid2>());

}  // namespace
}  // namespace conformance::fold
