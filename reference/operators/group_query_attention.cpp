#include "reference/model/operator.hpp"
#include "reference/operators/attention.hpp"
#include "reference/operators/gqa_layout.hpp"
#include "reference/operators/rotation.hpp"

namespace conformance {
namespace {

class GroupQueryAttention final : public Operator {
 public:
  GroupQueryAttention()
      : Operator({.id = "group_query_attention",
                  .inputs = {{"query"},
                             {.name = "key", .optional = true},
                             {.name = "value", .optional = true},
                             {.name = "past_key", .optional = true},
                             {.name = "past_value", .optional = true},
                             {"seqlens_k", DType::int32},
                             {.name = "total_sequence_length", .dtype = DType::int32, .on_host = true},
                             {.name = "cos_cache", .optional = true},
                             {.name = "sin_cache", .optional = true},
                             {"position_ids", DType::int64, true}},
                  .outputs = {{"output"},
                              {.name = "present_key",
                               .in_place_over = {"past_key"},
                               .keeps_input_when_shared = true},
                              {.name = "present_value",
                               .in_place_over = {"past_value"},
                               .keeps_input_when_shared = true}},
                  .attributes = {{"num_heads", 0, true},
                                 {"kv_num_heads", 0, true},
                                 {"scale", 0.0},
                                 {"causal", 1},
                                 {"do_rotary", 0},
                                 {"rotary_interleaved", 0}}}) {}

  TensorSpec output_spec(const Call& call, const std::string& output) const override {
    const Tensor& query = call.input("query");
    const auto extent = [](const Tensor& tensor, std::size_t axis) {
      return axis < tensor.shape.size() ? tensor.shape[axis] : 1;
    };
    const std::int64_t heads = std::clamp<std::int64_t>(call.integer("num_heads"), 1, largest_int32);
    const std::int64_t kv_heads = std::clamp<std::int64_t>(call.integer("kv_num_heads"), 1, heads);
    const std::int64_t head_size = extent(query, 2) / (call.has("key") ? heads : heads + 2 * kv_heads);
    if (output == "output") return {query.dtype, {extent(query, 0), extent(query, 1), heads * head_size}};
    const Tensor& total = call.input("total_sequence_length");
    const bool readable = total.dtype == DType::int32 && total.size() > 0 && total.has_contents();
    const std::int64_t rows = std::max(call.has("past_key") ? extent(call.input("past_key"), 2) : 0,
                                       readable ? total.integer_at(0) : 0);
    return {query.dtype, {extent(query, 0), kv_heads, rows, head_size}};
  }

  NamedSizes sizes(const Call& call) const override {
    const GqaLayout layout(call);
    return {{"B", layout.batch},
            {"S", layout.tokens},
            {"H", layout.head_size},
            {"L", layout.total_length},
            {"L - S", layout.total_length - layout.tokens},
            {"N / K", layout.heads / layout.kv_heads}};
  }

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    const GqaLayout layout(call);
    const NewTokens fresh = new_tokens(call, layout, evaluation);
    Bounded keys = present(call, layout, evaluation, "key", fresh.keys);
    Bounded values = present(call, layout, evaluation, "value", fresh.values);
    ScaleErrors of_scale;
    Bounded output = attention(call, layout, as_operand(fresh.queries), keys, values, of_scale);
    for (auto [name, bounds] :
         {std::pair{"output", &output}, {"present_key", &keys}, {"present_value", &values}}) {
      for (const ElementRange& range : unspecified(call, name)) {
        for (std::int64_t i = 0; i < range.count; ++i) bounds->set(range.first + i, Bound::unconstrained());
      }
      evaluation.expect({.output = name,
                         .bounds = std::move(*bounds),
                         .zero_sign = bounds == &output ? ZeroSign::free : ZeroSign::checked,
                         .alternative = {},
                         .common_factor = bounds == &output ? of_scale.common_factor() : std::nullopt});
    }
  }

  RowSplit rows(const Call& call) const override {
    const GqaLayout layout(call);
    // There the first row's first id serves every row.
    if (layout.first_prompt() && call.has("position_ids")) return {};
    RowSplit split{layout.batch, {{"seqlens_k", {}}}};
    for (const char* name : {"query", "key", "value", "past_key", "past_value", "position_ids"}) {
      if (call.has(name)) {
        split.axes[name] = {{}, {call.input(name).shape.begin() + 1, call.input(name).shape.end()}};
      }
    }
    for (const auto& [name, spec] : call.outputs) {
      split.axes[name] = {{}, {spec.shape.begin() + 1, spec.shape.end()}};
    }
    return split;
  }

  // No new tokens is none of the phases. ONNX Runtime's CUDA rotation also stops at heads of 256.
  bool may_be_refused(const Call& call) const override {
    const GqaLayout layout(call);
    if (layout.tokens == 0 || !call.flag("do_rotary")) return layout.tokens == 0;
    const RotaryTables tables = tables_of(call);
    return layout.head_size > 256 ||
           !std::ranges::all_of(positions(call, layout), [&](std::int64_t row) { return tables.holds(row); });
  }

  std::vector<ElementRange> unspecified(const Call& call, const std::string& output) const override {
    const GqaLayout layout(call);
    const bool is_cache = output != "output";
    const std::int64_t planes = is_cache ? layout.kv_heads : 1;
    const std::int64_t rows = is_cache ? layout.present_rows() : layout.tokens;
    const std::int64_t width = (is_cache ? 1 : layout.heads) * layout.head_size;
    std::vector<ElementRange> ranges;
    for (std::int64_t plane = 0; plane < layout.batch * planes; ++plane) {
      const std::int64_t length = layout.length(plane / planes);
      if (layout.is_padded(plane / planes)) {
        ranges.push_back({(plane * rows + length) * width, (rows - length) * width});
      }
    }
    return ranges;
  }

  Draft draw(Dice& dice) const override {
    const DType type = dice.float_type();
    const bool rotates = dice.one_in(2);
    const std::int64_t kv_heads = dice.extent(3);
    const std::int64_t heads = kv_heads * dice.extent(10);
    const std::int64_t width = (rotates ? 16 : 8) * dice.extent(6);
    const std::int64_t tokens = dice.one_in(2) ? 1 : dice.extent(20);
    const std::int64_t past = dice.one_in(3) ? 0 : dice.extent(600 / tokens);
    const std::int64_t total = tokens + past;
    const std::int64_t batch = past > 0 && tokens > 1 ? 1 : dice.count(3);
    const std::int64_t capacity = dice.pick({past, total, total + 3});
    const std::int64_t shortest = past > 0 ? tokens - 1 : 0;
    const std::vector<std::int64_t> last_rows{dice.one_in(2) ? total - 1 : dice.between(shortest, total - 1),
                                              dice.between(shortest, total - 1), total - 1};
    const bool packed = dice.one_in(3);
    Draft draft{{{"num_heads", heads},
                 {"kv_num_heads", kv_heads},
                 {"causal", dice.one_in(4) ? 0 : 1},
                 {"scale", dice.pick({0.0, 0.0, 1.0, -0.125})},
                 {"do_rotary", rotates ? 1 : 0},
                 {"rotary_interleaved", dice.between(0, 1)}},
                {{"query", {{type, {batch, tokens, (heads + (packed ? 2 * kv_heads : 0)) * width}}}},
                 {"seqlens_k", {{DType::int32, {batch}}, cycle_of(last_rows)}},
                 {"total_sequence_length", {{DType::int32, {1}}, cycle_of({total})}}}};
    if (!packed) draft.inputs["key"] = draft.inputs["value"] = {{type, {batch, tokens, kv_heads * width}}};
    if (past > 0 || dice.one_in(2)) {
      draft.inputs["past_key"] = draft.inputs["past_value"] = {{type, {batch, kv_heads, capacity, width}}};
      if (capacity >= total && dice.one_in(2)) {
        draft.aliases = {{"present_key", "past_key"}, {"present_value", "past_value"}};
      }
    }
    if (!rotates) return draft;
    draft.inputs["cos_cache"] =
        draft.inputs["sin_cache"] = {{type, {total + dice.between(0, 2), 8 * dice.between(1, width / 16)}},
                                     dice.one_in(5) ? "" : uniform_in(-1, 1)};
    if (dice.one_in(2)) {
      draft.inputs["position_ids"] = {{DType::int64, {batch, tokens}},
                                      uniform_in(dice.one_in(6) ? -2 : 0, static_cast<double>(past))};
    }
    return draft;
  }

 private:
  /// A row for each head of each token, as stored.
  struct NewTokens {
    Bounded queries;
    Bounded keys;
    Bounded values;
  };

  void check_rules(const Call& call) const override { static_cast<void>(GqaLayout(call)); }

  static RotaryTables tables_of(const Call& call) {
    return {call.input("cos_cache"), call.input("sin_cache"), call.flag("rotary_interleaved")};
  }

  static std::vector<std::int64_t> positions(const Call& call, const GqaLayout& layout) {
    const std::int64_t count = layout.batch * layout.tokens;
    const bool has_ids = call.has("position_ids") && count > 0;
    if (has_ids && !layout.first_prompt()) return call.input("position_ids").integers(0, count);
    const std::int64_t base = has_ids ? call.input("position_ids").integer_at(0) : 0;
    std::vector<std::int64_t> rows;
    rows.reserve(static_cast<std::size_t>(count));
    for (std::int64_t token = 0; token < count; ++token) {
      rows.push_back(
          offset_position(base + layout.past_length(token / layout.tokens), token % layout.tokens));
    }
    return rows;
  }

  static NewTokens new_tokens(const Call& call, const GqaLayout& layout, const Evaluation& evaluation) {
    const std::int64_t width = layout.head_size;
    const auto part = [&](const char* name, std::int64_t first_head, std::int64_t heads) {
      return evaluation.copy(
          layout.packed ? call.input("query").columns(first_head * width, heads * width) : call.input(name),
          width);
    };
    NewTokens fresh{part("query", 0, layout.heads), part("key", layout.heads, layout.kv_heads),
                    part("value", layout.heads + layout.kv_heads, layout.kv_heads)};
    if (!call.flag("do_rotary")) return fresh;

    const RotaryTables tables = tables_of(call);
    const std::vector<std::int64_t> rows = positions(call, layout);
    for (auto [vectors, heads] : {std::pair{&fresh.queries, layout.heads}, {&fresh.keys, layout.kv_heads}}) {
      for (std::int64_t token = 0; token < std::ssize(rows); ++token) {
        tables.rotate(evaluation, rows[static_cast<std::size_t>(token)], *vectors, {token * heads, heads});
      }
      // Copied elements have no radius, and must not be flushed by the rounding.
      for (Eigen::Index i = 0; i < vectors->size(); ++i) {
        const Bound rotated = (*vectors)[i];
        if (rotated.radius > 0) {
          vectors->set(i, evaluation.rules().round_to(call.input("query").dtype, rotated));
        }
      }
    }
    return fresh;
  }

  /// A row for each cache row of each head.
  static Bounded present(const Call& call, const GqaLayout& layout, const Evaluation& evaluation,
                         const std::string& kind, const Bounded& fresh) {
    const std::int64_t width = layout.head_size;
    Bounded cache = zeros(evaluation.rules(), layout.batch * layout.kv_heads * layout.present_rows(), width);
    for (std::int64_t plane = 0; plane < layout.batch * layout.kv_heads; ++plane) {
      const std::int64_t row = plane / layout.kv_heads;
      const std::int64_t start = plane * layout.present_rows();
      const std::int64_t kept =
          call.shared.contains("present_" + kind) ? layout.past_rows : layout.past_length(row);
      if (kept > 0) {
        cache.set_block(
            start, 0,
            evaluation.copy(call.input("past_" + kind).view({kept, width}, plane * layout.past_rows * width),
                            width));
      }
      for (std::int64_t s = 0; s < layout.tokens; ++s) {
        const std::int64_t source = (row * layout.tokens + s) * layout.kv_heads + plane % layout.kv_heads;
        cache.set_block(start + layout.past_length(row) + s, 0, fresh.block(source, 0, 1, width));
      }
    }
    return cache;
  }

  static Bounded attention(const Call& call, const GqaLayout& layout, const Bounded& queries,
                           const Bounded& keys, const Bounded& values, ScaleErrors& of_scale) {
    const std::int64_t width = layout.head_size;
    const std::int64_t group = layout.heads / layout.kv_heads;
    const double scale =
        call.real("scale") != 0 ? call.real("scale") : 1 / std::sqrt(static_cast<double>(width));
    Bounded output(queries.rules, queries.rows(), width);
    for (std::int64_t plane = 0; plane < layout.batch * layout.kv_heads; ++plane) {
      const std::int64_t row = plane / layout.kv_heads;
      const std::int64_t length = layout.length(row);
      const Bounded own_keys = as_operand(keys.block(plane * layout.present_rows(), 0, length, width));
      const Bounded own_values = as_operand(values.block(plane * layout.present_rows(), 0, length, width));
      for (std::int64_t s = 0; s < std::min(layout.tokens, length); ++s) {
        const std::int64_t visible = call.flag("causal") ? layout.past_length(row) + s + 1 : length;
        const std::int64_t first = (row * layout.tokens + s) * layout.heads + plane % layout.kv_heads * group;
        for (std::int64_t head = first; head < first + group; ++head) {
          output.set_block(
              head, 0,
              attend(queries.block(head, 0, 1, width), own_keys, own_values, visible, scale, of_scale));
        }
      }
    }
    return output;
  }
};

[[maybe_unused]] const bool registered = register_operator(std::make_unique<GroupQueryAttention>());

}  // namespace
}  // namespace conformance
