// An implementation that takes strides is given every call in other layouts too, with canaries in the gaps.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "harness/check/table.hpp"
#include "harness/procedure/call_procedure.hpp"
#include "harness/procedure/variation.hpp"

namespace conformance {
namespace {

enum class Layout : std::uint8_t { padded, sliced, permuted, transposed };
constexpr std::array<const char*, 4> layout_names{"in padded rows", "sliced out of a packed tensor",
                                                  "with the leading axes permuted", "with all axes reversed"};

/// A larger one stays dense, since its layouts would cost more than all the other checks.
constexpr std::size_t most_bytes = std::size_t{8} << 20;

/// `unit` is the step in elements that keeps rows aligned. `turn` differs from tensor to tensor, so that
/// taking one's strides for another's shows. Empty if the layout does not apply.
Shape strides_in(Layout layout, const Shape& shape, std::int64_t unit, std::int64_t turn) {
  const std::size_t rank = shape.size();
  const std::size_t least_rank = layout == Layout::transposed ? 1 : layout == Layout::permuted ? 3 : 2;
  if (rank < least_rank) return {};
  std::vector<std::size_t> inner_first(rank);
  std::iota(inner_first.begin(), inner_first.end(), 0);
  if (layout == Layout::permuted) std::ranges::rotate(inner_first, inner_first.end() - 1);
  if (layout == Layout::padded || layout == Layout::sliced) std::ranges::reverse(inner_first);
  Shape strides(rank);
  std::int64_t step = rank == 1 ? 2 : 1;
  for (const std::size_t axis : inner_first) {
    strides[axis] = step;
    const bool is_last = axis + 1 == rank;
    step *= shape[axis] * (layout == Layout::sliced && is_last ? 2 : 1);
    if (layout == Layout::sliced && axis + 2 == rank) step += strides[axis];
    if (is_last && layout != Layout::transposed) step += turn * unit;
  }
  return strides;
}

class Strides final : public Checker {
 public:
  void after_acceptance(AcceptedCall& accepted) override {
    if (!accepted.promises(CONFORMANCE_PROMISE_STRIDED)) return;
    accepted.release_runner();
    const std::vector<std::string> names = movable_tensors(accepted);
    const auto has_failed = [&] { return accepted.findings().failed("strides"); };
    for (std::size_t i = 0; i < layout_names.size() && !has_failed(); ++i) {
      const auto layout = static_cast<Layout>(i);
      run_in(accepted, layout, names, [&, layout](const std::optional<Check>& together) {
        if (has_failed()) return;
        // One at a time, to name the tensor at fault, or to find those whose strides it does take.
        if (!together || together->status == Status::fail) {
          for (const std::string& name : names) run_alone(accepted, layout, name);
          finish_batch(accepted.in_case);
        }
        if (together) accepted.findings().record(*together);
      });
    }
    finish_batch(accepted.in_case);
    if (!declined_.empty()) {
      accepted.findings().not_checked("other_strides",
                                      fmt::format("it does not take {}", fmt::join(declined_, ", ")));
    }
  }

 private:
  static std::vector<std::string> movable_tensors(AcceptedCall& accepted) {
    std::vector<std::string> names;
    const auto add = [&](const std::string& name, const TensorSpec& spec) {
      if (spec.size() == 0 || accepted.resolved.aliases.contains(name)) return;
      if (spec.bytes() <= most_bytes) return names.push_back(name);
      accepted.findings().not_checked("other_strides", "a tensor of more than 8 MiB stays dense");
    };
    for (const auto& [name, tensor] : accepted.call().inputs) {
      if (tensor.memory == Memory::device && tensor.addresses.empty()) add(name, tensor);
    }
    for (const auto& [name, spec] : accepted.call().outputs) add(name, spec);
    return names;
  }

  void run_alone(AcceptedCall& accepted, Layout layout, const std::string& name) {
    run_in(accepted, layout, {name}, [&, layout](const std::optional<Check>& alone) {
      if (alone) return accepted.findings().record(*alone);
      declined_.insert(fmt::format("{} {}", name, layout_names.at(static_cast<std::size_t>(layout))));
    });
  }

  /// `then` is given nothing if the answer is "unsupported", and is not called if the layout applies to none
  /// of the tensors.
  static void run_in(AcceptedCall& accepted, Layout layout, const std::vector<std::string>& names,
                     const std::function<void(const std::optional<Check>&)>& then) {
    ResolvedCall resolved = accepted.resolved;
    resolved.strides.clear();
    std::int64_t turn = 0;
    for (const std::string& name : names) {
      const TensorSpec& spec = resolved.result_spec(name);
      const std::size_t row_alignment =
          std::max<std::size_t>(accepted.implementation.alignment, GuardedBuffer::vector_bytes);
      Shape strides = strides_in(layout, spec.shape,
                                 static_cast<std::int64_t>(row_alignment / size_of(spec.dtype)), ++turn);
      if (!strides.empty()) resolved.strides[name] = std::move(strides);
    }
    if (resolved.strides.empty()) return;
    for (const auto& [output, alias] : resolved.aliases) {
      if (resolved.strides.contains(alias.input)) resolved.strides[output] = resolved.strides.at(alias.input);
    }
    const std::string which =
        names.size() > 1 ? "every tensor"
                         : fmt::format("{} (strides {})", names[0], to_text(resolved.strides.at(names[0])));
    check_other_call(
        accepted, std::move(resolved), accepted.baseline,
        {"strides", fmt::format("with {} {}", which, layout_names.at(static_cast<std::size_t>(layout)))},
        unless_promised(accepted, CONFORMANCE_PROMISE_ALIGNMENT_INVARIANT), [then](const Variation& run) {
          then(run.seen.answer.status == CONFORMANCE_UNSUPPORTED ? std::nullopt : std::optional(run.finding));
        });
  }

  std::set<std::string> declined_;
};

}  // namespace

std::unique_ptr<Checker> checks::strides() { return std::make_unique<Strides>(); }

}  // namespace conformance
