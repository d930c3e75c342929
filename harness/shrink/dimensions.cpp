#include "harness/shrink/dimensions.hpp"

#include <algorithm>

#include "harness/case/resolved_call.hpp"

namespace conformance {
namespace {

/// The dimension is `outer` times in this axis, each time of runs of `inner` elements.
struct Occurrence {
  std::string tensor;
  std::size_t axis;
  std::int64_t outer = 1;
  std::int64_t inner = 1;

  auto operator<=>(const Occurrence&) const = default;
};

struct Group {
  std::int64_t extent;
  std::vector<Occurrence> axes;
  /// Attributes and one-element integer tensors that hold the extent, or the extent less one.
  bool with_numbers;

  auto operator<=>(const Group&) const = default;
};

Tensor cut_axis(const Tensor& tensor, const Occurrence& where, std::int64_t extent, std::int64_t first,
                std::int64_t count) {
  Shape shape = tensor.shape;
  shape[where.axis] = where.outer * count * where.inner;
  if (!tensor.has_contents()) return {{tensor.dtype, shape}, nullptr, 0, tensor.memory};
  const auto axis = tensor.shape.begin() + static_cast<std::ptrdiff_t>(where.axis);
  const RowAxis around{{element_count({tensor.shape.begin(), axis}) * where.outer},
                       {where.inner * element_count({axis + 1, tensor.shape.end()})}};
  Tensor part = RowSplit{extent, {{"", around}}}.slice("", tensor, first, count).view(shape);
  part.memory = tensor.memory;
  return part;
}

ExplicitCase cut_group(ExplicitCase spelt_out, const Group& group, std::int64_t first, std::int64_t count) {
  for (const Occurrence& where : group.axes) {
    Tensor& tensor = spelt_out.inputs.at(where.tensor);
    tensor = cut_axis(tensor, where, group.extent, first, count);
  }
  if (!group.with_numbers) return spelt_out;
  for (auto& [name, value] : spelt_out.node->attributes) {
    if (value == Attribute(group.extent)) value = count;
  }
  for (auto& [name, tensor] : spelt_out.inputs) {
    if (is_float(tensor.dtype) || tensor.size() != 1 || !tensor.has_contents()) continue;
    const std::int64_t short_by = group.extent - static_cast<std::int64_t>(std::clamp<std::int64_t>(
                                                     tensor.integer_at(0), -1, group.extent + 1));
    if (short_by == 0 || short_by == 1) {
      tensor = tensor.with_bytes(Tensor::of_integers(tensor, {count - short_by}).read(0, 1));
    }
  }
  return spelt_out;
}

std::vector<std::int64_t> candidate_extents(const ExplicitCase& spelt_out) {
  std::set<std::int64_t, std::greater<>> extents;
  for (const auto& [name, tensor] : spelt_out.inputs)
    extents.insert(tensor.shape.begin(), tensor.shape.end());
  const std::vector<std::int64_t> of_axes(extents.begin(), extents.end());
  for (const auto& [name, value] : spelt_out.node->attributes) {
    const auto* count = std::get_if<std::int64_t>(&value);
    for (const std::int64_t extent : of_axes) {
      if (count != nullptr && *count > 1 && extent % *count == 0) extents.insert({*count, extent / *count});
    }
  }
  return {extents.begin(), extents.lower_bound(1)};
}

void add_groups(const ExplicitCase& spelt_out, std::int64_t extent, std::vector<Group>& groups) {
  std::vector<Occurrence> equal;
  std::vector<Occurrence> innermost;
  std::vector<Occurrence> outermost;
  std::map<std::size_t, std::vector<Occurrence>> by_place;
  for (const auto& [name, tensor] : spelt_out.inputs) {
    for (std::size_t axis = 0; axis < tensor.shape.size() && tensor.addresses.empty(); ++axis) {
      const std::int64_t own = tensor.shape[axis];
      if (own == extent) {
        equal.push_back({name, axis});
        by_place[tensor.shape.size() - axis].push_back({name, axis});
      }
      if (own == extent || (own > extent && own % extent == 0 && axis + 1 == tensor.shape.size())) {
        innermost.push_back({name, axis, own / extent, 1});
        outermost.push_back({name, axis, 1, own / extent});
      }
    }
  }
  std::vector<std::vector<Occurrence>> choices{equal, innermost, outermost};
  for (const auto& [place, axes] : by_place) choices.push_back(axes);
  for (const Occurrence& alone : equal) choices.push_back({alone});
  for (const std::vector<Occurrence>& axes : choices) {
    for (const bool with_numbers : {false, true}) {
      const Group group{extent, axes, with_numbers};
      if (!axes.empty() && std::ranges::count(groups, group) == 0) groups.push_back(group);
    }
  }
}

}  // namespace

std::vector<Dimension> dimensions_of(const ExplicitCase& spelt_out) {
  const ResolvedCall resolved = resolve_node(*spelt_out.node, spelt_out.inputs);
  const RowSplit split = resolved.rejection ? RowSplit() : resolved.op->rows(resolved.call);
  std::vector<Dimension> dimensions{{split.rows, [&spelt_out, split](std::int64_t first, std::int64_t count) {
                                       ExplicitCase part = spelt_out;
                                       part.inputs = split.slice(spelt_out.inputs, first, count);
                                       return part;
                                     }}};
  std::vector<Group> groups;
  for (const std::int64_t extent : candidate_extents(spelt_out)) add_groups(spelt_out, extent, groups);
  for (const Group& group : groups) {
    dimensions.push_back({group.extent, [&spelt_out, group](std::int64_t first, std::int64_t count) {
                            return cut_group(spelt_out, group, first, count);
                          }});
  }
  return dimensions;
}

}  // namespace conformance
