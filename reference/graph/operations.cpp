#include "reference/graph/operations.hpp"

#include "reference/model/windows.hpp"
#include "reference/numbers/choices.hpp"
#include "reference/numbers/functions.hpp"
#include "reference/numbers/integers.hpp"
#include "reference/numbers/number_format.hpp"
#include "reference/numbers/reductions.hpp"
#include "reference/numbers/statistics.hpp"

namespace conformance {
namespace {

using In = const Application&;

Operation unary(Bounded (*function)(const Bounded&)) {
  return {[=](In in) { return function(in[0]); }};
}

Operation binary(Bounded (*function)(const Bounded&, const Bounded&)) {
  return {[=](In in) { return function(in[0], in[1]); }};
}

/// The node names a type.
Operation typed(Bounded (*function)(DType, const Bounded&)) {
  return {[=](In in) {
    const auto* const info = std::ranges::find(all_dtypes, in.node.name, &DTypeInfo::name);
    if (info == all_dtypes.end()) throw std::logic_error("a graph names the unknown type " + in.node.name);
    return function(info->dtype, in[0]);
  }};
}

Operation linear(Operation operation) {
  operation.is_linear = true;
  return operation;
}

Operation adding(Operation operation) {
  operation.adds = true;
  return linear(std::move(operation));
}

Operation scaling(Operation operation) {
  operation.scales = true;
  return operation;
}

Bounded constant(In in) {
  Bounded numbers = zeros(in.rules, 1, std::ssize(in.node.numbers));
  std::ranges::copy(in.node.numbers, numbers.value.data());
  return as_operand(std::move(numbers));
}

Bounded unwritten(In in) { return Bounded::unconstrained(in.rules, 1, element_count(in.node.shape)); }

/// PyTorch's versions differ on what a cast makes of a number beyond the type's range.
Bounded in_range_of(DType dtype, const Bounded& x) {
  const double largest = FloatFormat(dtype).largest() * (1 + FloatFormat(dtype).unit_roundoff() / 2);
  return pointwise({x}, [&](const Arithmetic&, std::span<const Bound> in) {
    return in[0].reach() < largest ? in[0] : Bound::unconstrained();
  });
}

/// Values that a softmax's weights multiply. Online softmax adds up as many of them as the node says, each
/// with a weight of up to 1, before it divides.
Bounded summable(In in) {
  const auto terms = static_cast<double>(in.node.lists.at(0).at(0));
  return pointwise({in[0]}, [&](const Arithmetic&, std::span<const Bound> x) {
    return std::isfinite(x[0].value) && terms * x[0].reach() > 0x1p127 ? Bound::unconstrained() : x[0];
  });
}

Bounded softmax(In in) {
  Bounded weights = row_softmax(in[0]);
  for (Eigen::Index row = 0;
       in.node.name == "zeros_if_masked" && in.has_finite_inputs && row < weights.rows(); ++row) {
    if ((in[0].value.row(row) == -infinity).all()) weights.value.row(row) = 0;
  }
  return weights;
}

Bounded concatenate(In in) {
  Bounded all(in.rules, 1, element_count(in.node.shape));
  for (Eigen::Index end = 0; const BoundedTensor* part : in.operands) {
    if (end + part->rows.size() > all.size()) throw std::logic_error("the parts exceed their concatenation");
    for (Eigen::Index i = 0; i < part->rows.size(); ++i) all.set(end++, part->rows[i]);
  }
  return all;
}

/// Of any number of terms, in any order.
Bounded add(In in) {
  Bounded terms(in.rules, element_count(in.node.shape), std::ssize(in.operands));
  for (Eigen::Index k = 0; const BoundedTensor* term : in.operands) {
    for (Eigen::Index i = 0; i < terms.rows(); ++i) {
      const Bound own = term->rows[term->rows.size() == 1 ? 0 : i];
      terms.set(i * terms.columns() + k, in.rules.is_lost(own) ? Bound::unconstrained() : own);
    }
    ++k;
  }
  return row_sums(terms);
}

/// A power of two rounds nothing in any association, so a tie stays one for a later rounding to an integer.
Bounded multiply(In in) {
  const Bounded usual = in[0] * in[1];
  return pointwise({usual, in[0], in[1]}, [](const Arithmetic& rules, std::span<const Bound> x) {
    const auto is_power_of_two = [](double factor) {
      int exponent = 0;
      return std::fabs(std::frexp(factor, &exponent)) == 0.5;
    };
    const bool is_exact = x[1].radius == 0 && x[2].radius == 0 && !rules.is_lost(x[0]) &&
                          x[0].floor() > 0x1p25 * rules.underflow_error() &&
                          (is_power_of_two(x[1].value) || is_power_of_two(x[2].value));
    return is_exact ? Bound{x[0].value, 0} : x[0];
  });
}

/// Along an axis whose extent the node gives. Negative ones count from the end.
Bounded index(In in) {
  const auto extent = static_cast<double>(in.node.lists.at(0).at(0));
  return pointwise({in[0]}, [&](const Arithmetic&, std::span<const Bound> x) {
    if (x[0].radius > 0) return whole_ends(x[0]).first < 0 ? Bound::unconstrained() : x[0];
    reject_if(x[0].value < -extent || x[0].value >= extent, "an index is outside its axis");
    return Bound{x[0].value + (x[0].value < 0 ? extent : 0), 0};
  });
}

Window window_of(const GraphNode& node) {
  const std::vector<Shape>& lists = node.lists;
  return {lists.at(0), lists.at(1), lists.at(2), lists.at(3), lists.at(4), node.name == "transposed"};
}

std::map<std::string, Operation> all_operations() {
  return {
      {"input", {}},
      {"constant", {constant}},
      {"unwritten", {unwritten}},
      {"no_rule", {unwritten}},

      {"reshape", linear({[](In in) { return in[0]; }})},
      {"concatenate", linear({concatenate})},
      {"view", linear({[](In in) { return viewed(in.tensor(0), view_of(in.node, in.node.shape)).rows; }})},
      {"overwrite", linear({[](In in) {
         return overwritten(in.tensor(0), view_of(in.node, in.tensor(1).shape), in.tensor(1)).rows;
       }})},
      {"index", {index}},
      {"gather", linear({[](In in) { return gather(in.tensor(0), in.tensor(1)).rows; }})},
      {"scatter", linear({[](In in) { return scatter(in.tensor(0), in.tensor(1), in.tensor(2)).rows; }})},
      {"scatter_add",
       linear({[](In in) { return scatter_add(in.tensor(0), in.tensor(1), in.tensor(2)).rows; }})},
      {"windows", linear({[](In in) { return windows(in.tensor(0), window_of(in.node), in[1][0]).rows; }})},

      {"add", adding({add})},
      {"multiply", scaling({multiply})},
      {"divide", scaling(binary(operator/))},
      {"batched_product", scaling(adding({[](In in) {
         return batched_product(in.tensor(0), in.tensor(1), &in.tensor(2)).rows;
       }}))},
      {"convolve", scaling(adding({[](In in) {
         return convolve(in.tensor(0), in.tensor(1), in.tensor(2), window_of(in.node)).rows;
       }}))},

      {"negate", linear(unary(operator-))},
      {"abs", linear(unary(abs))},
      {"exp", unary(exp)},
      {"expm1", unary(expm1)},
      {"log", unary(log)},
      {"log1p", unary(log1p)},
      {"sqrt", unary(sqrt)},
      {"rsqrt", unary(rsqrt)},
      {"sigmoid", unary(sigmoid)},
      {"softplus", unary(softplus)},
      {"tanh", unary(tanh)},
      {"erf", unary(erf)},
      {"atan", unary(atan)},
      {"sin", unary(sin)},
      {"cos", unary(cos)},
      {"pow", binary(pow)},

      {"less", binary(less)},
      {"less_or_equal", binary(less_or_equal)},
      {"equal", binary(equal)},
      {"is_nan", unary(is_nan)},
      {"select", linear({[](In in) { return select(in[0], in[1], in[2]); }})},
      {"maximum", linear(binary(maximum))},
      {"minimum", linear(binary(minimum))},
      {"floor", unary(floor)},
      {"trunc", unary(trunc)},
      {"round", unary(round)},
      {"round_to", typed(round_to)},
      {"in_range_of", linear(typed(in_range_of))},
      {"summable", linear({summable})},
      {"may_round", linear(typed(may_round))},
      {"may_round_scaled", linear(typed(may_round_scaled))},

      {"row_sums", adding(unary(row_sums))},
      {"running_sums", adding(unary(running_sums))},
      {"row_products", unary(row_products)},
      {"running_products", unary(running_products)},
      {"row_maxima", linear(unary(row_maxima))},
      {"running_maxima", linear(unary(running_maxima))},
      {"sorted_rows", unary(sorted_rows)},
      {"sorting_order", {[](In in) { return sorting_order(in[0], in.node.name == "stable"); }}},
      {"row_means", linear(unary(row_means))},
      {"row_variances", unary(row_variances)},
      {"row_softmax", {softmax}},
      {"row_log_sum_exp", unary(row_log_sum_exp)},

      {"integer_add", binary(integer_add)},
      {"integer_multiply", binary(integer_multiply)},
      {"integer_running_sums", unary(integer_running_sums)},
      {"floor_divide", binary(floor_divide)},
      {"bitwise_and", binary(bitwise_and)},
      {"bitwise_xor", binary(bitwise_xor)},
      {"power_of_two", unary(power_of_two)},
      {"wrapped_to", typed(wrapped_to)},
      {"truncated_to", typed(truncated_to)},
  };
}

}  // namespace

const Operation& operation_named(const std::string& name) {
  static const std::map<std::string, Operation> operations = all_operations();
  if (!operations.contains(name)) throw std::logic_error("a graph has the unknown operation " + name);
  return operations.at(name);
}

View view_of(const GraphNode& node, const Shape& shape) {
  return {shape, node.lists.at(0), node.lists.at(1).at(0)};
}

}  // namespace conformance
