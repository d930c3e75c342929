#include "ptx/libraries/product.hpp"

#include <numbers>

#include "ptx/libraries/work.hpp"

namespace conformance::ptx::libraries {
namespace {

using Eigen::MatrixXd;

// cuBLASLt's GELU is the approximation by tanh.
constexpr double gelu_scale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double gelu_cubic = 0.044715;

double gelu_tanh(double x) { return std::tanh(gelu_scale * (x + gelu_cubic * x * x * x)); }
double gelu_of(double x) { return 0.5 * x * (1 + gelu_tanh(x)); }
double gelu_slope(double x) {
  const double tanh = gelu_tanh(x);
  return 0.5 * (1 + tanh) + 0.5 * x * (1 - tanh * tanh) * gelu_scale * (1 + 3 * gelu_cubic * x * x);
}

MatrixXd mask_of_positive(const MatrixXd& values) {
  MatrixXd mask = MatrixXd::Zero((values.rows() + 7) / 8, values.cols());
  for (Eigen::Index column = 0; column < values.cols(); ++column) {
    for (Eigen::Index row = 0; row < values.rows(); ++row)
      mask(row / 8, column) += values(row, column) > 0 ? 1 << row % 8 : 0;
  }
  return mask;
}

void apply_mask(const MatrixXd& mask, MatrixXd& values) {
  for (Eigen::Index column = 0; column < values.cols(); ++column) {
    for (Eigen::Index row = 0; row < values.rows(); ++row) {
      if ((static_cast<int>(mask(row / 8, column)) >> row % 8 & 1) == 0) values(row, column) = 0;
    }
  }
}

void apply_epilogue(LibraryWork& work, const Product& product, std::int64_t place, MatrixXd& values) {
  const auto has = [&](Epilogue bit) { return (product.epilogue & bit) != 0; };
  const Operand bias = work.member(product.bias, place);
  const Operand auxiliary = work.member(product.auxiliary, place);
  constexpr auto in_place = LibraryWork::Sharing::in_place;
  if (has(adds_bias)) values.colwise() += work.load(bias).col(0);
  if (has(relu) && has(has_auxiliary)) work.store(auxiliary, mask_of_positive(values));
  if (has(gelu) && has(has_auxiliary)) work.store(auxiliary, values);
  if (has(relu)) values = values.cwiseMax(0);
  if (has(gelu)) values = values.unaryExpr(&gelu_of);
  if (has(relu_gradient)) apply_mask(work.load(auxiliary), values);
  if (has(gelu_gradient)) values.array() *= work.load(auxiliary, in_place).unaryExpr(&gelu_slope).array();
  if (has(bias_gradient)) work.store(bias, values.rowwise().sum());
  if (has(bias_gradient_of_a)) work.store(bias, work.load(work.member(product.a, place)).rowwise().sum());
  if (has(bias_gradient_of_b))
    work.store(bias, work.load(work.member(product.b, place)).colwise().sum().transpose());
}

void multiply(LibraryWork& work, const Product& product) {
  const double alpha = work.load(product.alpha);
  const double beta = work.load(product.beta);
  for (std::int64_t place = 0; place < product.batches; ++place) {
    MatrixXd values;
    if (alpha != 0 && product.a.columns > 0) {
      const MatrixXd a = work.load(work.member(product.a, place));
      values.noalias() = a * work.load(work.member(product.b, place));
      values *= alpha;
    } else {
      values.setZero(product.d.rows, product.d.columns);
    }
    if (beta != 0) values += beta * work.load(work.member(product.c, place), LibraryWork::Sharing::in_place);
    apply_epilogue(work, product, place, values);
    work.store(work.member(product.d, place), values);
  }
}

}  // namespace

void submit_product(Device& device, const void* stream, const Product& product) {
  if (product.d.rows == 0 || product.d.columns == 0 || product.batches == 0) return;
  LibraryWork::submit(device, stream, "a call of cuBLAS",
                      [product](LibraryWork& work) { multiply(work, product); });
}

}  // namespace conformance::ptx::libraries
