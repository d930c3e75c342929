// The sums, scans and products of bounded.hpp.
#include <bit>
#include <cstring>
#include <optional>
#include <stdexcept>
#include <vector>

#include "reference/numbers/bounded.hpp"
#include "reference/numbers/typical_sum.hpp"
#include "reference/numbers/vectorised.hpp"

namespace conformance {
namespace {

struct Totals {
  double values;
  double radii;
  double magnitudes;
};

// In four lanes whatever the instructions, so that every processor gives the same bits.
CONFORMANCE_VECTORISED Totals totals_of(BoundRun<const double> terms, Eigen::Index count) {
  using Lanes = double __attribute__((vector_size(32)));
  Lanes values{-0.0, -0.0, -0.0, -0.0};  // Which leaves any term as it is, where 0 would turn -0 into 0.
  Lanes radii{};
  Lanes magnitudes{};
  Eigen::Index first = 0;
  for (; first + 4 <= count; first += 4) {
    Lanes value;
    Lanes radius;
    std::memcpy(&value, terms.value + first, sizeof(Lanes));
    std::memcpy(&radius, terms.radius + first, sizeof(Lanes));
    values += value;
    radii += radius;
    magnitudes += value < 0 ? -value : value;
  }
  const auto sum = [](const Lanes& x) { return (x[0] + x[1]) + (x[2] + x[3]); };
  Totals totals{sum(values), sum(radii), sum(magnitudes)};
  for (; first < count; ++first) {
    totals = {totals.values + terms.value[first], totals.radii + terms.radius[first],
              totals.magnitudes + std::fabs(terms.value[first])};
  }
  return totals;
}

int lowest_bit_of(double x) {
  const auto bits = std::bit_cast<std::uint64_t>(x);
  const int last_bit =
      static_cast<int>(bits >> 52 & 0x7FF) - 1075 + std::countr_zero(bits | std::uint64_t{1} << 52);
  return last_bit + (x == 0 ? 8192 : 0);
}

/// The largest power of two that divides it; infinity for zero.
double granule_of(double x) { return std::ldexp(1.0, lowest_bit_of(x)); }

/// The same for all elements of the row.
double granule_of(const Array& x, Eigen::Index row) {
  int lowest = 4096;
  for (const double item : x.row(row)) lowest = std::min(lowest, lowest_bit_of(item));
  return std::ldexp(1.0, lowest);
}

/// An infinite term settles a sum, unless the finite ones can overflow the other way and make NaN of it.
template <class Terms>
bool may_meet_opposite_infinity(const Arithmetic& rules, double total, const Terms& terms) {
  return std::isinf(total) &&
         (terms.isFinite() && terms * total < 0).select(terms.abs(), 0.0).sum() * (1 + 0x1p-8) >=
             rules.overflow_limit();
}

/// In place of a sum's `worst_case`, unless that is exact or settles nothing.
Bound typical_sum(const Arithmetic& rules, Bound worst_case, const Terms& terms, const Terms& errors) {
  if (worst_case.radius == 0 || !std::isfinite(worst_case.reach())) return worst_case;
  const double usual = typical_sum_error(rules, terms) + typical_inherited_error(terms, errors) +
                       rules.storage_unit() * std::fabs(worst_case.value) + rules.underflow_error();
  return {worst_case.value, std::min(usual, worst_case.radius)};
}

/// `errors` are those that the terms have from their factors.
Bound typical_dot(const Arithmetic& rules, Bound worst_case, const Terms& terms, const Terms& errors) {
  // Truncation takes 0.35 of its largest error from each of the two factors, on average.
  const double relative = Arithmetic::unit / 2 + 0.7 * rules.operand_unit();
  return typical_sum(rules, worst_case, terms, errors + relative * terms.abs() + terms.abs().min(0x1p-150));
}

/// The rows of one side of a product, with what is the same for all their dot products.
struct Factors {
  explicit Factors(Bounded numbers) : rows(std::move(numbers)) {
    for (Eigen::Index i = 0; i < rows.rows(); ++i) {
      granules.push_back(granule_of(rows.value, i));
      are_finite.push_back(rows.value.row(i).isFinite().all());
      are_lost.push_back(rows.has_lost_element(i));
    }
  }

  bool is_ordinary(Eigen::Index row) const {
    return are_finite[static_cast<std::size_t>(row)] && !are_lost[static_cast<std::size_t>(row)];
  }

  Bounded rows;
  std::vector<double> granules;
  std::vector<bool> are_finite;
  std::vector<bool> are_lost;
};

/// The totals of all dot products at once, from two to four ordinary matrix products (Rump, BIT 39, 1999).
struct ProductTotals {
  ProductTotals(const Bounded& a, const Bounded& b) : radii(Array::Zero(a.rows(), b.columns())) {
    const auto product = [](const Array& x, const Array& y) -> Array { return x.matrix() * y.matrix(); };
    const Array left = a.value.abs();
    const Array right = b.value.abs();
    values = product(a.value, b.value);
    magnitudes = product(left, right);
    if ((a.radius != 0).any()) radii += product(a.radius, right + b.radius);
    if ((b.radius != 0).any()) radii += product(left, b.radius);
  }

  Totals with(Eigen::Index i, Eigen::Index j, Bound addend) const {
    return {values(i, j) + addend.value, radii(i, j) + addend.radius,
            magnitudes(i, j) + std::fabs(addend.value)};
  }

  Array values;
  Array radii;
  Array magnitudes;
};

Bound bound_of_dot(const Factors& left, Eigen::Index i, const Factors& right, Eigen::Index j, Bound addend,
                   Totals totals) {
  const Arithmetic& rules = left.rows.rules;
  const double granule =
      left.granules[static_cast<std::size_t>(i)] * right.granules[static_cast<std::size_t>(j)];
  if (totals.radii == 0 && rules.sums_exactly(totals.magnitudes, granule) &&
      rules.sums_exactly(totals.magnitudes, granule_of(addend.value))) {
    return {totals.values, 0};
  }
  return rules.dot(totals.values, totals.radii, totals.magnitudes,
                   left.rows.columns() + (addend.is_exact_zero() ? 0 : 1));
}

/// `terms` and `errors` are room for the products and the addend.
Bound dot_product(const Factors& left, Eigen::Index i, const Factors& right, Eigen::Index j, Bound addend,
                  Eigen::ArrayXd& terms, Eigen::ArrayXd& errors) {
  const Arithmetic& rules = left.rows.rules;
  const auto row = static_cast<std::size_t>(i);
  const auto column = static_cast<std::size_t>(j);
  if (left.are_lost[row] || right.are_lost[column] || rules.is_lost(addend)) return Bound::unconstrained();
  const auto a = left.rows.value.row(i);
  const auto b = right.rows.value.row(j);
  const auto a_radii = left.rows.radius.row(i);
  const auto b_radii = right.rows.radius.row(j);
  terms << (a * b).transpose(), addend.value;
  if (!left.are_finite[row] || !right.are_finite[column] || !std::isfinite(addend.value)) {
    // A factor that may be zero makes either NaN or an infinity of an infinite one.
    const bool is_open = (a.isInf() && b_radii > 0 && b_radii >= b.abs()).any() ||
                         (b.isInf() && a_radii > 0 && a_radii >= a.abs()).any() ||
                         may_meet_opposite_infinity(rules, terms.sum(), terms);
    return is_open ? Bound::unconstrained() : Bound{terms.sum(), 0};
  }
  errors << (a_radii * (b.abs() + b_radii) + a.abs() * b_radii).transpose(), addend.radius;
  const Bound sum =
      bound_of_dot(left, i, right, j, addend, totals_of({terms.data(), errors.data()}, terms.size()));
  return rules.is_typical() ? typical_dot(rules, sum, terms, errors) : sum;
}

}  // namespace

Bounded row_sums(const Bounded& x) {
  Bounded sums(x.rules, x.rows(), 1);
  for (Eigen::Index row = 0; row < x.rows(); ++row) {
    auto [total, radii, magnitudes] =
        totals_of({x.value.row(row).data(), x.radius.row(row).data()}, x.columns());
    if (may_meet_opposite_infinity(x.rules, total, x.value.row(row))) radii = infinity;
    const bool exact = radii == 0 && x.rules.sums_exactly(magnitudes, granule_of(x.value, row));
    const Bound sum = exact ? Bound{total, 0} : x.rules.sum(total, radii, magnitudes, x.columns());
    sums.set(row, x.rules.is_typical()
                      ? typical_sum(x.rules, sum, x.value.row(row).transpose(), x.radius.row(row).transpose())
                      : sum);
  }
  return sums;
}

Bounded dot_rows(const Bounded& x, const Array& weights) {
  const Array sizes = weights.abs();
  const auto dot = [](const auto& a, const auto& b) { return (a * b).sum(); };
  Eigen::ArrayXd weight_granules(weights.rows());
  for (Eigen::Index j = 0; j < weights.rows(); ++j) weight_granules[j] = granule_of(weights, j);

  Bounded dots(x.rules, x.rows(), weights.rows());
  for (Eigen::Index i = 0; i < x.rows(); ++i) {
    const double widest = x.radius.row(i).maxCoeff();
    const double granule = granule_of(x.value, i);
    // A value that may have been flushed makes either NaN or infinity of an infinite weight.
    const bool open = widest == infinity || (widest > 0 && weights.isInf().any());
    for (Eigen::Index j = 0; j < weights.rows(); ++j) {
      const double total = dot(x.value.row(i), weights.row(j));
      const double magnitudes = dot(x.value.row(i).abs(), sizes.row(j));
      const double radii = open || may_meet_opposite_infinity(x.rules, total, x.value.row(i) * weights.row(j))
                               ? infinity
                           : widest == 0 ? 0
                                         : dot(x.radius.row(i), sizes.row(j));
      const bool exact = radii == 0 && x.rules.sums_exactly(magnitudes, granule * weight_granules[j]);
      const Bound sum = exact ? Bound{total, 0} : x.rules.dot(total, radii, magnitudes, x.columns());
      dots.set(i * weights.rows() + j,
               x.rules.is_typical() ? typical_dot(x.rules, sum, (x.value.row(i) * weights.row(j)).transpose(),
                                                  (x.radius.row(i) * sizes.row(j)).transpose())
                                    : sum);
    }
  }
  return dots;
}

// Each element is a sum in any order. Its yardstick is that of `typical_sum_error`, kept up term by term,
// with a serial float32 sum to show the roundings that all fall one way.
Bounded running_sums(const Bounded& x) {
  const Arithmetic& rules = x.rules;
  Bounded sums = x;
  for (Eigen::Index row = 0; row < x.rows(); ++row) {
    Totals totals{};
    double granule = infinity;
    double largest = 0;
    double serial = 0;
    double drift = 0;
    double squared_errors = 0;
    double signed_errors = 0;
    for (Eigen::Index k = 0; k < x.columns(); ++k) {
      const Bound term = x[row * x.columns() + k];
      totals.values += term.value;
      totals.radii += rules.is_lost(term) ? infinity : term.radius;
      totals.magnitudes += std::isfinite(term.value) ? std::fabs(term.value) : 0;
      granule = std::min(granule, granule_of(term.value));
      const bool is_exact = totals.radii == 0 && rules.sums_exactly(totals.magnitudes, granule);
      Bound sum = totals.magnitudes >= rules.overflow_limit() / 2 ? Bound::unconstrained()
                  : is_exact                                      ? Bound{totals.values, 0}
                             : rules.sum(totals.values, totals.radii, totals.magnitudes, k + 1);
      if (rules.is_typical() && std::isfinite(sum.reach())) {
        const auto count = static_cast<double>(k + 1);
        serial = static_cast<float>(serial + term.value);
        drift = std::max(drift, std::fabs(serial - totals.values));
        largest = std::max({largest, std::fabs(totals.values), std::fabs(term.value)});
        squared_errors += term.radius * term.radius;
        signed_errors += std::copysign(term.radius, term.value);
        const double scattered = Arithmetic::unit * (2 + std::sqrt(count) / 4);
        const double truncated = (rules.accumulation_unit() - Arithmetic::unit) * count / 8;
        sum.radius = std::min(sum.radius, (scattered + truncated + rules.storage_unit()) * largest + drift +
                                              std::sqrt(squared_errors) + std::fabs(signed_errors) +
                                              count * rules.underflow_error());
      }
      sums.set(row * x.columns() + k, sum);
    }
  }
  return sums;
}

Bounded matrix_product(const Bounded& a, const Bounded& b, const Bounded& addend) {
  if (a.columns() != b.rows() || addend.rows() != a.rows() || addend.columns() != b.columns())
    throw std::logic_error("the shapes of a matrix product do not match");
  Bounded columns(b.rules, b.columns(), b.rows());
  columns.value = b.value.transpose();
  columns.radius = b.radius.transpose();
  const Factors left(a);
  const Factors right(std::move(columns));
  Eigen::ArrayXd terms(a.columns() + 1);
  Eigen::ArrayXd errors(a.columns() + 1);
  Bounded result = addend;
  if (a.columns() == 0 || result.size() == 0) return result;
  // A yardstick needs each term. So does a row that is not finite, which spoils only its own totals here.
  const std::optional<ProductTotals> totals =
      a.rules.is_typical() ? std::nullopt : std::make_optional<ProductTotals>(a, b);
  for (Eigen::Index i = 0; i < result.rows(); ++i) {
    for (Eigen::Index j = 0; j < result.columns(); ++j) {
      const Eigen::Index at = i * result.columns() + j;
      const Bound own = addend[at];
      const bool is_ordinary = totals && left.is_ordinary(i) && right.is_ordinary(j) &&
                               std::isfinite(own.value) && !a.rules.is_lost(own);
      result.set(at, is_ordinary ? bound_of_dot(left, i, right, j, own, totals->with(i, j, own))
                                 : dot_product(left, i, right, j, own, terms, errors));
    }
  }
  return result;
}

}  // namespace conformance
