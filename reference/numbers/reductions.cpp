#include "reference/numbers/reductions.hpp"

#include <numeric>
#include <vector>

#include "reference/numbers/choices.hpp"

namespace conformance {
namespace {

/// A product of many factors. Each multiplication rounds once, whatever the association.
class LongProduct {
 public:
  LongProduct(const Arithmetic& rules, bool in_any_order) : rules_(rules), in_any_order_(in_any_order) {}

  void take(Bound factor) {
    value_ *= factor.value;
    reach_ *= factor.reach();
    is_open_ = is_open_ || !std::isfinite(factor.reach());
    count_ += 1;
    // The extreme partial products that end here: of neighbours, or of any factors.
    const double floor = factor.is_exact_zero() ? 1 : factor.floor();
    rising_ =
        in_any_order_ ? rising_ * std::max(factor.reach(), 1.0) : std::max(rising_, 1.0) * factor.reach();
    falling_ = in_any_order_ ? falling_ * std::min(floor, 1.0) : std::min(falling_, 1.0) * floor;
    largest_ = std::max(largest_, rising_);
    smallest_ = std::min(smallest_, falling_);
  }

  Bound result() const {
    const double step = Arithmetic::unit + rules_.storage_unit();
    // Equal factors give equal roundings in a tree, so the usual error too may grow with their number.
    const double growth = std::expm1((count_ - 1) * step * (rules_.is_typical() ? 0.25 : 1));
    if (is_open_ || !(largest_ * (1 + growth) < rules_.overflow_limit())) return Bound::unconstrained();
    // What underflow takes from a partial product is then multiplied by the factors on either side of it.
    const bool may_underflow = smallest_ * step < rules_.underflow_error() * (1 + growth);
    const double lost =
        may_underflow ? std::min(count_ * rules_.underflow_error() * largest_ * largest_, count_ * reach_)
                      : 0;
    return {value_, std::max(reach_ - std::fabs(value_), 0.0) + reach_ * growth + lost * (1 + growth)};
  }

 private:
  const Arithmetic& rules_;
  bool in_any_order_;
  bool is_open_ = false;
  double count_ = 0;
  double value_ = 1;
  double reach_ = 1;
  double rising_ = 1;
  double falling_ = 1;
  double largest_ = 1;
  double smallest_ = 1;
};

/// Values beyond the range may have become equal infinities.
bool has_order(const Bounded& x, Eigen::Index row) {
  const auto values = x.value.row(row);
  return (values.isInf() || values.abs() + x.radius.row(row) < x.rules.overflow_limit()).all();
}

/// Of the row's columns, by `key` of their bounds.
template <class Key>
std::vector<Eigen::Index> order_by(const Bounded& x, Eigen::Index row, Key key) {
  std::vector<Eigen::Index> order(static_cast<std::size_t>(x.columns()));
  std::iota(order.begin(), order.end(), row * x.columns());
  std::ranges::stable_sort(order, {}, [&](Eigen::Index i) { return std::invoke(key, x[i]); });
  return order;
}

}  // namespace

Bounded running_maxima(const Bounded& x) {
  Bounded maxima = x;
  for (Eigen::Index i = 0; i < x.size(); ++i) {
    if (i % x.columns() > 0) maxima.set(i, maximum(x.rules, maxima[i - 1], x[i]));
  }
  return maxima;
}

Bounded row_maxima(const Bounded& x) { return running_maxima(x).block(0, x.columns() - 1, x.rows(), 1); }

Bounded row_products(const Bounded& x) {
  Bounded products(x.rules, x.rows(), 1);
  for (Eigen::Index row = 0; row < x.rows(); ++row) {
    LongProduct product(x.rules, true);
    for (Eigen::Index k = 0; k < x.columns(); ++k) product.take(x[row * x.columns() + k]);
    products.set(row, x.columns() == 0 ? Bound{1, 0} : product.result());
  }
  return products;
}

Bounded running_products(const Bounded& x) {
  Bounded products = x;
  for (Eigen::Index row = 0; row < x.rows(); ++row) {
    LongProduct product(x.rules, false);
    for (Eigen::Index i = row * x.columns(); i < (row + 1) * x.columns(); ++i) {
      product.take(x[i]);
      products.set(i, product.result());
    }
  }
  return products;
}

// The k-th smallest is monotonic in every element, so it lies between the k-th lower and k-th upper end.
Bounded sorted_rows(const Bounded& x) {
  Bounded sorted = Bounded::unconstrained(x.rules, x.rows(), x.columns());
  for (Eigen::Index row = 0; row < x.rows(); ++row) {
    if (!has_order(x, row)) continue;
    const auto values = order_by(x, row, &Bound::value);
    const auto lows = order_by(x, row, &Bound::low);
    const auto highs = order_by(x, row, &Bound::high);
    for (std::size_t k = 0; k < values.size(); ++k) {
      sorted.set(row * x.columns() + static_cast<Eigen::Index>(k),
                 x.rules.between(x[values[k]].value, x[lows[k]].low(), x[highs[k]].high()));
    }
  }
  return sorted;
}

// Elements can change places only within a group whose intervals are linked by overlaps.
Bounded sorting_order(const Bounded& x, bool is_stable) {
  Bounded order = Bounded::unconstrained(x.rules, x.rows(), x.columns());
  const auto low = [&](Bound bound) { return x.rules.doubted(bound).low(); };
  for (Eigen::Index row = 0; row < x.rows(); ++row) {
    if (!has_order(x, row)) continue;
    const Eigen::Index start = row * x.columns();
    const auto usual = order_by(x, row, &Bound::value);
    const auto by_low = order_by(x, row, low);
    for (std::size_t first = 0, end = 0; first < by_low.size(); first = end) {
      double top = -infinity;
      bool is_settled = is_stable;
      for (; end < by_low.size() && (end == first || low(x[by_low[end]]) <= top); ++end) {
        top = std::max(top, x.rules.doubted(x[by_low[end]]).high());
        is_settled = is_settled && x[by_low[end]].radius == 0;
      }
      const auto [least, most] = std::ranges::minmax(std::span(by_low).subspan(first, end - first));
      for (std::size_t k = first; k < end; ++k) {
        const auto column = static_cast<double>(usual[k] - start);
        order.set(start + static_cast<Eigen::Index>(k),
                  is_settled ? Bound{column, 0}
                             : x.rules.between(column, static_cast<double>(least - start),
                                               static_cast<double>(most - start)));
      }
    }
  }
  return order;
}

}  // namespace conformance
