#include "reference/model/evaluation.hpp"
#include "reference/model/operator.hpp"
#include "reference/operators/attention.hpp"
#include "reference/operators/gqa_draft.hpp"
#include "reference/operators/gqa_layout.hpp"
#include "reference/operators/rotation.hpp"

namespace conformance {
namespace {

class GroupQueryAttention final : public Operator {
 public:
  GroupQueryAttention()
      : Operator(
            {.id = "group_query_attention",
             .inputs = {{"query"},
                        {.name = "key", .optional = true},
                        {.name = "value", .optional = true},
                        {.name = "past_key", .optional = true},
                        {.name = "past_value", .optional = true},
                        {"seqlens_k", DType::int32},
                        {.name = "total_sequence_length", .dtype = DType::int32, .on_host = true},
                        {.name = "cos_cache", .optional = true},
                        {.name = "sin_cache", .optional = true},
                        {"position_ids", DType::int64, true},
                        {.name = "attention_bias", .optional = true, .feature = "bias"},
                        {.name = "head_sink", .optional = true, .feature = "sinks"},
                        {.name = "block_table", .dtype = DType::int32, .optional = true, .feature = "paged"}},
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
                            {"rotary_interleaved", 0},
                            {.name = "local_window_size", .value = -1, .feature = "window"},
                            {.name = "softcap", .value = 0.0, .feature = "softcap"},
                            {.name = "smooth_softmax", .value = 0, .feature = "sinks"}}}) {}

  TensorSpec output_spec(const Call& call, const std::string& output) const override {
    const Tensor& query = call.input("query");
    const auto extent = [](const Tensor& tensor, std::size_t axis) {
      return axis < tensor.shape.size() ? tensor.shape[axis] : 1;
    };
    const std::int64_t heads = std::clamp<std::int64_t>(call.integer("num_heads"), 1, largest_int32);
    const std::int64_t kv_heads = std::clamp<std::int64_t>(call.integer("kv_num_heads"), 1, heads);
    const std::int64_t head_size = extent(query, 2) / (call.has("key") ? heads : heads + 2 * kv_heads);
    if (output == "output") return {query.dtype, {extent(query, 0), extent(query, 1), heads * head_size}};
    if (call.has("block_table")) return {query.dtype, call.input("past_key").shape};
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
    Bounded output = attention(call, layout, evaluation, as_operand(fresh.queries), keys, values, of_scale);
    for (auto [name, bounds] :
         {std::pair{"output", &output}, {"present_key", &keys}, {"present_value", &values}}) {
      leave_open(*bounds, unspecified(call, name));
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
    if (layout.paged) return {};
    RowSplit split{layout.batch, {{"seqlens_k", {}}}};
    for (const char* name :
         {"query", "key", "value", "past_key", "past_value", "position_ids", "attention_bias"}) {
      if (call.has(name) && call.input(name).shape[0] == layout.batch) {
        split.axes[name] = {{}, {call.input(name).shape.begin() + 1, call.input(name).shape.end()}};
      }
    }
    for (const auto& [name, spec] : call.outputs) {
      split.axes[name] = {{}, {spec.shape.begin() + 1, spec.shape.end()}};
    }
    return split;
  }

  std::optional<Pool> pool(const Call& call) const override {
    if (!call.has("block_table")) return std::nullopt;
    Pool pages{"block_table", {{"present_key", "past_key"}, {"present_value", "past_value"}}, {}};
    for (const auto& [page, users] : GqaLayout(call).pages_in_use()) pages.used.insert(page);
    return pages;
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
    if (is_cache && layout.paged) return {};
    const std::int64_t planes = is_cache ? layout.kv_heads : 1;
    const std::int64_t rows = is_cache ? layout.present_rows() : layout.tokens;
    const std::int64_t width = (is_cache ? 1 : layout.heads) * layout.head_size;
    std::vector<ElementRange> ranges;
    for (std::int64_t plane = 0; plane < layout.batch * planes; ++plane) {
      const std::int64_t length = layout.length(plane / planes);
      if (length < layout.tokens) {
        ranges.push_back({(plane * rows + length) * width, (rows - length) * width});
      }
    }
    return ranges;
  }

  Draft draw(Dice& dice) const override { return draw_gqa(dice); }
  void draw_feature(const std::string& feature, Draft& draft, Dice& dice) const override {
    draw_gqa_feature(feature, draft, dice);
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

  /// A row for each cache row of each head, before the new tokens are stored.
  static Bounded carried_over(const Call& call, const GqaLayout& layout, const Evaluation& evaluation,
                              const std::string& kind) {
    const std::int64_t width = layout.head_size;
    if (layout.paged) return evaluation.copy(call.input("past_" + kind), width);
    Bounded cache = zeros(evaluation.rules(), layout.batch * layout.kv_heads * layout.present_rows(), width);
    for (std::int64_t plane = 0; plane < layout.batch * layout.kv_heads; ++plane) {
      const std::int64_t kept = call.shared.contains("present_" + kind)
                                    ? layout.past_rows
                                    : layout.past_length(plane / layout.kv_heads);
      if (kept == 0) continue;
      const Tensor past = call.input("past_" + kind).view({kept, width}, plane * layout.past_rows * width);
      cache.set_block(plane * layout.present_rows(), 0, evaluation.copy(past, width));
    }
    return cache;
  }

  static Bounded present(const Call& call, const GqaLayout& layout, const Evaluation& evaluation,
                         const std::string& kind, const Bounded& fresh) {
    Bounded cache = carried_over(call, layout, evaluation, kind);
    for (std::int64_t plane = 0; plane < layout.batch * layout.kv_heads; ++plane) {
      const std::int64_t row = plane / layout.kv_heads;
      const std::int64_t head = plane % layout.kv_heads;
      for (std::int64_t s = 0; s < layout.live_tokens(row); ++s) {
        cache.set_block(
            layout.cache_row(row, head, layout.past_length(row) + s), 0,
            fresh.block((row * layout.tokens + s) * layout.kv_heads + head, 0, 1, layout.head_size));
      }
    }
    return cache;
  }

  /// One head's keys or values from `first` to before `end`.
  static Bounded history(const GqaLayout& layout, const Bounded& cache, std::int64_t plane,
                         std::int64_t first, std::int64_t end) {
    Bounded own(cache.rules, end - first, layout.head_size);
    for (std::int64_t key = first; key < end; ++key) {
      const std::int64_t source = layout.cache_row(plane / layout.kv_heads, plane % layout.kv_heads, key);
      own.value.row(key - first) = cache.value.row(source);
      own.radius.row(key - first) = cache.radius.row(source);
    }
    return as_operand(std::move(own));
  }

  /// Of one head of one token, for these of its keys.
  static Scoring scoring_of(const Call& call, const GqaLayout& layout, const Evaluation& evaluation,
                            std::int64_t token, std::int64_t head, ElementRange keys) {
    const double scale = call.real("scale");
    Scoring scoring{scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(layout.head_size)),
                    call.real("softcap")};
    if (call.flag("smooth_softmax")) scoring.sink = Bound{};
    if (call.has("head_sink")) scoring.sink = evaluation.load(call.input("head_sink").view({1}, head), 1)[0];
    if (!call.has("attention_bias")) return scoring;
    const Tensor& bias = call.input("attention_bias");
    const std::int64_t plane = token / layout.tokens % bias.shape[0] * bias.shape[1] + head % bias.shape[1];
    const std::int64_t start = (plane * layout.tokens + token % layout.tokens) * layout.total_length;
    scoring.bias = evaluation.load(bias.view({keys.count}, start + keys.first), keys.count);
    return scoring;
  }

  static Bounded attention(const Call& call, const GqaLayout& layout, const Evaluation& evaluation,
                           const Bounded& queries, const Bounded& keys, const Bounded& values,
                           ScaleErrors& of_scale) {
    const std::int64_t width = layout.head_size;
    const std::int64_t group = layout.heads / layout.kv_heads;
    Bounded output(queries.rules, queries.rows(), width);
    for (std::int64_t plane = 0; plane < layout.batch * layout.kv_heads; ++plane) {
      const std::int64_t row = plane / layout.kv_heads;
      const std::int64_t first_head = plane % layout.kv_heads * group;
      Bounded own_keys(queries.rules, 0, width);
      Bounded own_values = own_keys;
      for (std::int64_t s = 0; s < layout.live_tokens(row); ++s) {
        const std::int64_t token = row * layout.tokens + s;
        const std::int64_t end = call.flag("causal") ? layout.past_length(row) + s + 1 : layout.length(row);
        const std::int64_t first = layout.first_visible(end);
        if (s == 0 || first > 0) {
          own_keys = history(layout, keys, plane, first, first > 0 ? end : layout.length(row));
          own_values = history(layout, values, plane, first, first > 0 ? end : layout.length(row));
        }
        for (std::int64_t head = first_head; head < first_head + group; ++head) {
          const std::int64_t query = token * layout.heads + head;
          output.set_block(
              query, 0,
              attend(queries.block(query, 0, 1, width), own_keys, own_values, end - first,
                     scoring_of(call, layout, evaluation, token, head, {first, end - first}), of_scale));
        }
      }
    }
    return output;
  }
};

[[maybe_unused]] const bool registered = register_operator(std::make_unique<GroupQueryAttention>());

}  // namespace
}  // namespace conformance
