// RotaryEmbedding in the ONNX and com.microsoft domains.
#include "reference/model/operator.hpp"
#include "reference/operators/rotation.hpp"

namespace conformance {
namespace {

class Rotary : public Operator {
 public:
  using Operator::Operator;

  TensorSpec output_spec(const Call& call, const std::string& /*output*/) const override {
    return call.input(input()).spec();
  }

  bool rounds_once() const override { return true; }

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    const Tensor& x = call.input(input());
    const std::int64_t tokens = tokens_of(x);
    const std::int64_t heads = x.rank() == 4 ? x.shape[1] : x.shape[2] / head_size(call);
    const RotaryTables tables = tables_of(call);
    const std::vector<std::int64_t> rows = positions(call);
    Bounded y = evaluation.copy(x, head_size(call));
    for (std::int64_t token = 0; token < std::ssize(rows); ++token) {
      const TokenHeads of_token =
          x.rank() == 4 ? TokenHeads{token / tokens * heads * tokens + token % tokens, heads, tokens}
                        : TokenHeads{token * heads, heads};
      tables.rotate(evaluation, rows[static_cast<std::size_t>(token)], y, of_token);
    }
    evaluation.expect(output(), std::move(y), ZeroSign::checked);
  }

  // A row is a token wherever one can be cut out, and else a batch row.
  RowSplit rows(const Call& call) const override {
    const Tensor& x = call.input(input());
    const std::int64_t batch = x.shape[0];
    RowSplit split{batch, {}};
    RowAxis own{{}, {x.shape.begin() + 1, x.shape.end()}};
    RowAxis of_ids{{}, {tokens_of(x)}};
    if (!has_base(call) && x.rank() == 3) {
      split.rows = batch * tokens_of(x);
      own = {{}, {1, x.shape[2]}};
      of_ids = {{}, {1}};
    } else if (!has_base(call) && batch == 1) {
      split.rows = tokens_of(x);
      own = {{1, x.shape[1]}, {x.shape[3]}};
      of_ids = {{1}, {}};
    }
    split.axes = {{input(), own}, {output(), own}};
    if (!call.has("position_ids")) {
      of_ids.after.push_back(call.input("cos_cache").shape.back());
      split.axes["cos_cache"] = split.axes["sin_cache"] = of_ids;
    } else if (!has_base(call)) {
      split.axes["position_ids"] = of_ids;
    }
    return split;
  }

  // ONNX Runtime also refuses more tokens than table rows, and on CUDA heads wider than a block.
  bool may_be_refused(const Call& call) const override {
    const RotaryTables tables = tables_of(call);
    return !std::ranges::all_of(positions(call), [&](std::int64_t row) { return tables.holds(row); }) ||
           head_size(call) > 1024 || (input() == "X" && lacks_rows(call));
  }

  std::vector<InputElement> sources(const Call& call, const std::string& /*output*/,
                                    std::int64_t index) const override {
    const Tensor& x = call.input(input());
    const std::int64_t pairs = call.input("cos_cache").shape.back();
    const std::int64_t column = index % head_size(call);
    const Shape place = unflatten(index, x.shape);
    const std::int64_t token = place[0] * tokens_of(x) + place[x.shape.size() - 2];
    const std::int64_t row = positions(call)[static_cast<std::size_t>(token)];
    std::vector<InputElement> shown{{input(), index}};
    if (call.has("position_ids")) shown.push_back({"position_ids", has_base(call) ? 0 : token});
    if (column >= 2 * pairs || !tables_of(call).holds(row)) return shown;
    const bool interleaved = call.flag("interleaved");
    const std::int64_t partner = interleaved ? column ^ 1 : (column + pairs) % (2 * pairs);
    const std::int64_t entry = row * pairs + (interleaved ? column / 2 : column % pairs);
    shown.insert(shown.begin() + 1, {input(), index - column + partner});
    shown.insert(shown.end(), {{"cos_cache", entry}, {"sin_cache", entry}});
    return shown;
  }

  Draft draw(Dice& dice) const override {
    const DType type = dice.float_type();
    const std::int64_t batch = dice.count(5);
    const std::int64_t tokens = dice.count(20);
    const std::int64_t heads = dice.extent(9);
    const std::int64_t pairs = dice.extent(70);
    const std::int64_t head = 2 * (pairs + (dice.one_in(2) ? 0 : dice.extent(40)));
    const std::int64_t positions = tokens + dice.extent(40);
    const bool has_ids = input() != "X" || !dice.one_in(3);
    const bool is_base = input() != "X" && dice.one_in(3);
    const DraftInput table{{type, has_ids ? Shape{positions, pairs} : Shape{batch, tokens, pairs}}};
    Draft draft{
        {{"interleaved", dice.between(0, 1)},
         {"num_heads", heads},
         {"rotary_embedding_dim", head > 2 * pairs || dice.one_in(2) ? 2 * pairs : 0}},
        {{input(),
          {{type, dice.one_in(2) ? Shape{batch, heads, tokens, head} : Shape{batch, tokens, heads * head}}}},
         {"cos_cache", table},
         {"sin_cache", table}}};
    const double stray = dice.one_in(6) ? 3 : 0;
    const auto last = static_cast<double>(positions - (is_base ? tokens : 1));
    if (has_ids) {
      draft.inputs["position_ids"] = {{DType::int64, is_base ? Shape{1} : Shape{batch, tokens}},
                                      uniform_in(-stray, last + stray)};
    }
    return draft;
  }

 protected:
  static std::int64_t tokens_of(const Tensor& x) { return x.shape[x.shape.size() - 2]; }
  static bool has_base(const Call& call) {
    return call.has("position_ids") && call.input("position_ids").rank() < 2;
  }
  bool lacks_rows(const Call& call) const {
    return call.has("position_ids") && tokens_of(call.input(input())) > call.input("cos_cache").shape[0];
  }

  void check_counts(const Call& call) const {
    reject_if(call.input(input()).rank() != 3 && call.input(input()).rank() != 4,
              "the input's rank is not 3 or 4");
    reject_if(call.integer("num_heads") < 0, "num_heads is negative");
    reject_if(call.integer("rotary_embedding_dim") < 0, "rotary_embedding_dim is negative");
    reject_if(call.input("cos_cache").shape != call.input("sin_cache").shape, "the caches differ in shape");
  }

  void check_widths(const Call& call) const {
    const Tensor& x = call.input(input());
    const std::int64_t head = head_size(call);
    const std::int64_t given = call.integer("rotary_embedding_dim");
    const std::int64_t rotated = given > 0 ? given : head;
    reject_if(x.rank() == 3 && call.integer("num_heads") > 0 && x.shape[2] % call.integer("num_heads") != 0,
              "num_heads does not divide the last axis");
    reject_if(head == 0, "the head size is 0");
    reject_if(x.shape.back() % head != 0, "the inferred head size does not divide the last axis");
    reject_if(rotated > head, "the rotated width exceeds the head size");
    reject_if(rotated % 2 != 0 || head % 2 != 0, "the rotated width or the head size is odd");
    reject_if(call.input("cos_cache").shape.back() != rotated / 2,
              "the caches' width is not half the rotated width");
  }

  static void check_id_per_token(const Call& call, const Tensor& x) {
    reject_if(call.input("position_ids").shape != Shape{x.shape[0], tokens_of(x)},
              "position_ids is not (B, S)");
  }

 private:
  const std::string& input() const { return signature().inputs.front().name; }
  const std::string& output() const { return signature().outputs.front().name; }

  std::int64_t head_size(const Call& call) const {
    const Tensor& x = call.input(input());
    if (x.rank() == 4) return x.shape[3];
    const std::int64_t heads = call.integer("num_heads");
    return heads > 0 ? x.shape[2] / heads : 2 * call.input("cos_cache").shape.back();
  }

  static RotaryTables tables_of(const Call& call) {
    return {call.input("cos_cache"), call.input("sin_cache"), call.flag("interleaved")};
  }

  /// The table row of each token.
  std::vector<std::int64_t> positions(const Call& call) const {
    const Tensor& x = call.input(input());
    const std::int64_t count = x.size() == 0 ? 0 : x.shape[0] * tokens_of(x);
    if (call.has("position_ids") && !has_base(call)) return call.input("position_ids").integers(0, count);
    const std::int64_t base = has_base(call) ? call.input("position_ids").integer_at(0) : 0;
    std::vector<std::int64_t> rows;
    rows.reserve(static_cast<std::size_t>(count));
    for (std::int64_t token = 0; token < count; ++token) {
      rows.push_back(has_base(call) ? offset_position(base, token % tokens_of(x)) : token);
    }
    return rows;
  }
};

class OnnxRotary final : public Rotary {
 public:
  OnnxRotary()
      : Rotary({.id = "rotary_embedding",
                .inputs = {{"X"}, {"cos_cache"}, {"sin_cache"}, {"position_ids", DType::int64, true}},
                .outputs = {{"Y", {"X"}}},
                .attributes = {{"interleaved", 0}, {"rotary_embedding_dim", 0}, {"num_heads", 0}}}) {}

 private:
  void check_rules(const Call& call) const override {
    check_counts(call);
    const Tensor& x = call.input("X");
    const Tensor& cos = call.input("cos_cache");
    reject_if(x.rank() == 3 && call.integer("num_heads") == 0, "rank 3 needs num_heads");
    reject_if(cos.rank() != (call.has("position_ids") ? 2 : 3),
              "the caches need rank 2 with ids, and 3 without");
    check_widths(call);
    if (call.has("position_ids")) {
      check_id_per_token(call, x);
    } else {
      reject_if(cos.shape[0] != x.shape[0] || cos.shape[1] != tokens_of(x), "the caches do not start (B, S)");
    }
    reject_if(std::ranges::max(x.shape) > largest_int32 || cos.shape[0] > largest_int32 ||
                  element_count({x.shape.begin() + 1, x.shape.end()}) > largest_int32,
              "a size or stride is beyond int32");
  }
};

class MicrosoftRotary final : public Rotary {
 public:
  MicrosoftRotary()
      : Rotary({.id = "rotary_embedding_ms",
                .inputs = {{"input"}, {"position_ids", DType::int64}, {"cos_cache"}, {"sin_cache"}},
                .outputs = {{"output", {"input"}}},
                .attributes = {{"interleaved", 0},
                               {"rotary_embedding_dim", 0},
                               {"num_heads", 0},
                               {"is_packed_batching", 0},
                               {"scale", 1.0}}}) {}

 private:
  // A cache of width H/2 with R < H is a defect upstream, and is refused like any other width.
  void check_rules(const Call& call) const override {
    check_counts(call);
    reject_if(call.integer("rotary_embedding_dim") > 0 && call.integer("num_heads") == 0,
              "rotary_embedding_dim needs num_heads");
    reject_if(call.input("cos_cache").rank() != 2, "the caches' rank is not 2");
    check_widths(call);
    if (!has_base(call) || call.input("position_ids").size() != 1)
      check_id_per_token(call, call.input("input"));
    reject_if(lacks_rows(call) && !call.flag("is_packed_batching"), "there are more tokens than cache rows");
  }
};

[[maybe_unused]] const bool registered = register_operator(std::make_unique<OnnxRotary>()) &&
                                         register_operator(std::make_unique<MicrosoftRotary>());

}  // namespace
}  // namespace conformance
