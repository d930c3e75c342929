// add and mul, with NumPy's broadcasting.
#include <algorithm>

#include "reference/model/evaluation.hpp"
#include "reference/model/operator.hpp"
#include "reference/operators/outcomes.hpp"

namespace conformance {
namespace {

Shape padded(const Shape& shape, std::size_t rank) {
  Shape result(rank - shape.size(), 1);
  result.insert(result.end(), shape.begin(), shape.end());
  return result;
}

/// The element of an operand that meets element `index` of the output.
std::int64_t source_index(const Shape& operand, const Shape& output, std::int64_t index) {
  std::int64_t source = 0;
  std::int64_t stride = 1;
  for (std::size_t back = 1; back <= operand.size(); ++back) {
    const std::int64_t extent = operand[operand.size() - back];
    if (extent != 1) source += index % extent * stride;
    index /= output[output.size() - back];
    stride *= extent;
  }
  return source;
}

template <class Exact>
class Binary final : public Operator {
 public:
  using Function = Bounded (*)(DType, const Bounded&, const Bounded&);

  Binary(const char* id, Function function)
      : Operator({.id = id, .inputs = {{"A"}, {"B"}}, .outputs = {{"C", {"A", "B"}}}}), function_(function) {}

  TensorSpec output_spec(const Call& call, const std::string& /*output*/) const override {
    Shape shape = operand_shape(call, "A");
    std::ranges::transform(shape, operand_shape(call, "B"), shape.begin(),
                           [](std::int64_t a, std::int64_t b) { return a == 1 ? b : a; });
    return {call.input("A").dtype, shape};
  }

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    const TensorSpec& output = call.outputs.at("C");
    const auto expanded = [&](const Tensor& operand) {
      Bounded stored = evaluation.load(operand, operand.size());
      if (operand.size() == output.size()) return stored;
      Bounded result(evaluation.rules(), 1, output.size());
      for (Eigen::Index i = 0; i < result.size(); ++i) {
        result.set(i, stored[source_index(operand.shape, output.shape, i)]);
      }
      return result;
    };
    const Tensor& a = call.input("A");
    const Tensor& b = call.input("B");
    expect_outcomes(call, evaluation, "C", function_(output.dtype, expanded(a), expanded(b)),
                    [=](std::int64_t i) {
                      return Outcomes(output.dtype, Exact(), {a, source_index(a.shape, output.shape, i)},
                                      {b, source_index(b.shape, output.shape, i)});
                    });
  }

  // Rows are as many leading axes as each operand either has in full or lacks entirely.
  RowSplit rows(const Call& call) const override {
    const Shape& output = call.outputs.at("C").shape;
    for (auto axes = std::ssize(output); axes > 0; --axes) {
      const auto leading = [&](const Shape& shape) {
        return element_count({shape.begin(), shape.begin() + axes});
      };
      RowSplit split{leading(output), {{"C", {{}, {output.begin() + axes, output.end()}}}}};
      bool splits = true;
      for (const char* name : {"A", "B"}) {
        const Shape shape = operand_shape(call, name);
        if (leading(shape) == split.rows) {
          split.axes[name] = {{}, {shape.begin() + axes, shape.end()}};
        } else {
          // A shared operand keeps its shape, so it must not bring more axes than a row's call has.
          splits = splits && leading(shape) == 1 && call.input(name).rank() <= std::ssize(output) - axes + 1;
        }
      }
      if (splits) return split;
    }
    return {};
  }

  std::vector<InputElement> sources(const Call& call, const std::string& /*output*/,
                                    std::int64_t index) const override {
    const Shape& output = call.outputs.at("C").shape;
    return {{"A", source_index(call.input("A").shape, output, index)},
            {"B", source_index(call.input("B").shape, output, index)}};
  }

 private:
  static Shape operand_shape(const Call& call, const char* name) {
    return padded(call.input(name).shape,
                  std::max(call.input("A").shape.size(), call.input("B").shape.size()));
  }

  void check_rules(const Call& call) const override {
    const auto broadcast = [](std::int64_t a, std::int64_t b) { return a == b || a == 1 || b == 1; };
    reject_if(!std::ranges::equal(operand_shape(call, "A"), operand_shape(call, "B"), broadcast),
              "A and B do not broadcast");
  }

  Function function_;
};

[[maybe_unused]] const bool registered =
    register_operator(std::make_unique<Binary<std::plus<>>>("add", add_in)) &&
    register_operator(std::make_unique<Binary<std::multiplies<>>>("mul", multiply_in));

}  // namespace
}  // namespace conformance
