#include "reference/model/bounded_tensor.hpp"

#include "reference/model/call.hpp"
#include "reference/numbers/choices.hpp"
#include "reference/numbers/integers.hpp"

namespace conformance {
namespace {

std::int64_t within(const BoundedTensor& x, std::int64_t position) {
  reject_if(position < 0 || position >= x.rows.size(), "an index is outside its tensor");
  return position;
}

/// The first and the last element of `x` that the position may mean.
std::pair<std::int64_t, std::int64_t> meant_by(const BoundedTensor& x, Bound position) {
  const auto [low, high] = whole_ends(position);
  const auto clamped = [&](double end, double margin) {
    return static_cast<std::int64_t>(
        std::clamp(end, -margin, static_cast<double>(x.rows.size()) - 1 + margin));
  };
  const double margin = position.radius == 0 || x.rows.size() == 0 ? 1 : 0;
  return {within(x, clamped(low, margin)), within(x, clamped(high, margin))};
}

/// `combine` is given the values for one position, followed by what was there.
template <class Combine>
BoundedTensor scattered(BoundedTensor x, const BoundedTensor& positions, const BoundedTensor& values,
                        Combine combine) {
  reject_if(positions.shape != values.shape, "each value needs one position");
  std::map<std::int64_t, std::vector<Bound>> arrivals;
  for (Eigen::Index i = 0; i < positions.rows.size(); ++i) {
    const auto [first, last] = meant_by(x, positions.rows[i]);
    for (std::int64_t to = first; to <= last; ++to) {
      std::vector<Bound>& all = arrivals[to];
      if (first == last || all.empty() || !all.back().is_unconstrained())
        all.push_back(first == last ? values.rows[i] : Bound::unconstrained());
    }
  }
  for (auto& [to, all] : arrivals) {
    all.push_back(x.rows[to]);
    x.rows.set(to, combine(all));
  }
  return x;
}

}  // namespace

BoundedTensor::BoundedTensor(Bounded elements, Shape extents)
    : rows(std::move(elements)), shape(std::move(extents)) {
  if (rows.size() != element_count(shape)) throw std::logic_error("the bounds do not fill " + to_text(shape));
  const std::int64_t height = shape.empty() ? 1 : element_count({shape.begin(), shape.end() - 1});
  // Eigen keeps the elements when their number stays.
  rows.value.resize(height, shape.empty() ? 1 : shape.back());
  rows.radius.resize(height, rows.value.cols());
}

View View::dense(const Shape& shape) {
  View view{shape, Shape(shape.size(), 1)};
  for (std::size_t axis = shape.size(); axis > 1; --axis)
    view.strides[axis - 2] = view.strides[axis - 1] * shape[axis - 1];
  return view;
}

View View::permuted(const std::vector<std::size_t>& axes) const {
  View view{{}, {}, offset};
  for (const std::size_t axis : axes) {
    view.shape.push_back(shape.at(axis));
    view.strides.push_back(strides.at(axis));
  }
  return view;
}

View View::sliced(std::size_t axis, std::int64_t first, std::int64_t count, std::int64_t step) const {
  View view = *this;
  view.offset += first * strides.at(axis);
  view.shape[axis] = count;
  view.strides[axis] *= step;
  return view;
}

View View::broadcast_to(const Shape& wider) const {
  reject_if(wider.size() < shape.size(), "the shapes do not broadcast");
  View view{wider, Shape(wider.size(), 0), offset};
  for (std::size_t own = 0, axis = wider.size() - shape.size(); own < shape.size(); ++own, ++axis) {
    reject_if(shape[own] != 1 && shape[own] != wider[axis], "the shapes do not broadcast");
    if (shape[own] != 1) view.strides[axis] = strides[own];
  }
  return view;
}

std::vector<std::int64_t> View::positions() const {
  std::vector<std::int64_t> all{offset};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::vector<std::int64_t> finer;
    finer.reserve(all.size() * static_cast<std::size_t>(shape[axis]));
    for (const std::int64_t start : all) {
      for (std::int64_t k = 0; k < shape[axis]; ++k) finer.push_back(start + k * strides.at(axis));
    }
    all = std::move(finer);
  }
  return all;
}

BoundedTensor viewed(const BoundedTensor& x, const View& view) {
  Bounded elements(x.rows.rules, 1, element_count(view.shape));
  for (Eigen::Index i = 0; const std::int64_t from : view.positions())
    elements.set(i++, x.rows[within(x, from)]);
  return {std::move(elements), view.shape};
}

BoundedTensor overwritten(BoundedTensor x, const View& view, const BoundedTensor& part) {
  reject_if(view.shape != part.shape, "the part does not fit its view");
  for (Eigen::Index i = 0; const std::int64_t to : view.positions())
    x.rows.set(within(x, to), part.rows[i++]);
  return x;
}

BoundedTensor gather(const BoundedTensor& x, const BoundedTensor& positions) {
  BoundedTensor result = positions;
  for (Eigen::Index i = 0; i < positions.rows.size(); ++i) {
    const Bound position = positions.rows[i];
    if (position.is_unconstrained()) continue;
    const auto [first, last] = meant_by(x, position);
    Bound found = x.rows[std::llround(
        std::clamp(position.value, static_cast<double>(first), static_cast<double>(last)))];
    for (std::int64_t other = first; first < last && other <= last; ++other)
      found = either(x.rows.rules, found, x.rows[other]);
    result.rows.set(i, found);
  }
  return result;
}

BoundedTensor scatter(BoundedTensor x, const BoundedTensor& positions, const BoundedTensor& values) {
  return scattered(std::move(x), positions, values, [&](const std::vector<Bound>& all) {
    Bound kept = all[all.size() - 2];
    for (std::size_t k = 0; k + 2 < all.size(); ++k) kept = either(values.rows.rules, kept, all[k]);
    return kept;
  });
}

BoundedTensor scatter_add(BoundedTensor x, const BoundedTensor& positions, const BoundedTensor& values) {
  return scattered(std::move(x), positions, values, [&](const std::vector<Bound>& all) {
    Bounded terms(values.rows.rules, 1, std::ssize(all));
    for (Eigen::Index k = 0; const Bound term : all) terms.set(k++, term);
    return row_sums(terms)[0];
  });
}

BoundedTensor batched_product(const BoundedTensor& a, const BoundedTensor& b, const BoundedTensor* addend) {
  reject_if(
      a.shape.size() != 3 || b.shape.size() != 3 || a.shape[0] != b.shape[0] || a.shape[2] != b.shape[1],
      "the shapes of a product do not match");
  const auto [m, k, n] = std::array{a.shape[1], a.shape[2], b.shape[2]};
  const Shape shape{a.shape[0], m, n};
  reject_if(addend != nullptr && addend->shape != shape, "the addend is not shaped like the product");
  Bounded result = addend != nullptr ? addend->rows : zeros(a.rows.rules, shape[0] * m, n);
  for (std::int64_t batch = 0; batch < shape[0]; ++batch) {
    result.set_block(batch * m, 0,
                     matrix_product(a.rows.block(batch * m, 0, m, k), b.rows.block(batch * k, 0, k, n),
                                    result.block(batch * m, 0, m, n)));
  }
  return {std::move(result), shape};
}

}  // namespace conformance
