#include "harness/shrink/shrink.hpp"

#include <fmt/format.h>

#include <chrono>

#include "harness/case/resolved_call.hpp"
#include "harness/case/suite.hpp"
#include "harness/shrink/dimensions.hpp"
#include "harness/support/process.hpp"
#include "reference/numbers/number_format.hpp"

namespace conformance {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t most_bytes = std::int64_t{1} << 28;
constexpr std::chrono::seconds time_limit(50);

class Shrinker {
 public:
  Shrinker(std::string check, const CaseRunner& run) : check_(std::move(check)), run_(run) {}

  std::optional<ExplicitCase> best;

  bool out_of_time() const { return std::chrono::steady_clock::now() > deadline_ || interrupted(); }

  /// Takes the first that fails, and with it the quickest way to see that.
  bool start_from(const std::optional<ExplicitCase>& spelt_out) {
    if (!spelt_out) return false;
    rejection_ = spelt_out->node ? resolve_node(*spelt_out->node, spelt_out->inputs).rejection : std::nullopt;
    for (const CaseMode mode : {CaseMode::first_run_only, CaseMode::in_full}) {
      mode_ = mode;
      tried_.clear();
      if (attempt(*spelt_out)) return true;
    }
    return false;
  }

  /// For a call too large to write: the first rows, or the last.
  bool start_from_rows_of(const ExplicitCase& spelt_out) {
    const Dimension rows = dimensions_of(spelt_out).front();
    const std::int64_t count = rows.extent / (spelt_out.bytes() / (most_bytes / 8) + 1);
    return count > 0 && (start_from(rows.cut(0, count)) || start_from(rows.cut(rows.extent - count, count)));
  }

  void reduce() {
    while (best->node && (drop_options() || reduce_shapes())) {
    }
    for (const auto& [name, tensor] : Tensors(best->inputs)) simplify_values(name, 0, tensor.size());
  }

  bool attempt(ExplicitCase candidate) {
    if (out_of_time() || candidate.bytes() > most_bytes || !is_plausible(candidate)) return false;
    const fs::path file = scratch_.path() / "candidate.json";
    fs::remove(fs::path(file).replace_extension(".safetensors"));
    write_case(candidate, "", file);
    std::vector<Case> cases;
    try {
      cases = load_cases({file});
    } catch (const UsageError&) {
      return false;
    }
    // What was written, so that later cuts need not make the values again.
    candidate.inputs = cases.front().generate_inputs(0);
    std::string identity = read_text(file);
    for (auto& [name, tensor] : candidate.inputs) {
      if (!tensor.has_contents()) continue;
      std::vector<std::byte> bytes = tensor.read(0, tensor.size());
      identity.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
      tensor = tensor.with_bytes(std::move(bytes));
    }
    if (!tried_.insert(std::hash<std::string>()(identity)).second) return false;
    if (!run_(cases.front(), mode_).fails(check_)) return false;
    best = std::move(candidate);
    return true;
  }

 private:
  /// A refusal must stay the same refusal.
  bool is_plausible(const ExplicitCase& candidate) const {
    try {
      return !candidate.node || resolve_node(*candidate.node, candidate.inputs).rejection == rejection_;
    } catch (const InvalidCase&) {
      return false;
    }
  }

  bool drop_options() {
    const ExplicitCase current = *best;
    const Node& node = *current.node;
    const auto without = [&](auto change) {
      ExplicitCase candidate = current;
      change(candidate, *candidate.node);
      return attempt(std::move(candidate));
    };
    for (std::ptrdiff_t i = 0; i < std::ssize(node.outputs); ++i) {
      if (without([&](ExplicitCase&, Node& own) { own.outputs.erase(own.outputs.begin() + i); })) return true;
      if (without([&](ExplicitCase&, Node& own) { own.outputs.begin()[i].alias.clear(); })) return true;
    }
    for (const auto& attribute : node.attributes) {
      if (without([&](ExplicitCase&, Node& own) { own.attributes.erase(attribute.first); })) return true;
    }
    // Also two at a time, for those that come in pairs.
    for (std::ptrdiff_t i = 0; i < 2 * std::ssize(node.inputs) - 1; ++i) {
      const auto drop = [&](ExplicitCase& candidate, Node& own) {
        const auto first = own.inputs.begin() + i / 2;
        std::for_each(first, first + 1 + i % 2,
                      [&](const NodeInput& input) { candidate.inputs.erase(input.tensor); });
        own.inputs.erase(first, first + 1 + i % 2);
      };
      if (without(drop)) return true;
    }
    return false;
  }

  /// Large cuts of any dimension come before small cuts of the first, since each makes later runs cheaper.
  bool reduce_shapes() {
    const ExplicitCase current = *best;
    const std::vector<Dimension> dimensions = dimensions_of(current);
    for (int level = 0; level < 40; ++level) {
      for (const auto& [extent, cut] : dimensions) {
        const std::int64_t removed = level == 0 ? extent - 1 : extent >> level;
        if (removed < 1 || out_of_time() || !is_plausible(cut(0, extent - removed))) continue;
        if (attempt(cut(0, extent - removed)) || attempt(cut(removed, extent - removed))) return true;
      }
    }
    return false;
  }

  /// Makes stretches ones, or else zeros. A small tensor is gone through to its single elements.
  void simplify_values(const std::string& name, std::int64_t first, std::int64_t count) {
    const Tensor tensor = best->inputs.at(name);
    if (count == 0 || !tensor.has_contents() || !tensor.addresses.empty() || out_of_time()) return;
    const std::vector<std::byte> before = tensor.read(0, tensor.size());
    for (const int value : {1, 0}) {
      std::vector<std::byte> bytes = before;
      for (std::int64_t i = first; i < first + count; ++i) {
        store_bits(
            bytes.data(), static_cast<std::size_t>(i), size_of(tensor.dtype),
            is_float(tensor.dtype) ? encode_float(tensor.dtype, value) : static_cast<std::uint64_t>(value));
      }
      if (bytes == before) return;
      ExplicitCase candidate = *best;
      candidate.inputs.at(name) = tensor.with_bytes(std::move(bytes));
      if (attempt(std::move(candidate))) return;
    }
    if (count == 1 || tensor.size() > 64) return;
    simplify_values(name, first, count / 2);
    simplify_values(name, first + count / 2, count - count / 2);
  }

  std::string check_;
  const CaseRunner& run_;
  CaseMode mode_ = CaseMode::in_full;
  std::optional<std::string> rejection_;
  std::set<std::size_t> tried_;
  TemporaryFolder scratch_;
  std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::now() + time_limit;
};

fs::path unused_file(const fs::path& folder, std::string stem) {
  std::ranges::replace_if(stem, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  stem.resize(std::min<std::size_t>(stem.size(), 150));
  fs::create_directories(folder);
  for (int copy = 1;; ++copy) {
    const std::string name = copy == 1 ? stem : fmt::format("{}_{}", stem, copy);
    if (!fs::exists(folder / (name + ".json")) && !fs::exists(folder / (name + ".safetensors")))
      return folder / (name + ".json");
  }
}

}  // namespace

Shrunk shrink(const Case& item, const Check& failure, std::uint64_t seed, const fs::path& folder,
              const CaseRunner& run) {
  Shrinker shrinker(failure.name, run);
  const std::optional<ExplicitCase> call = spell_out_call(item, seed, failure.node, failure.step.value_or(0));
  const bool found =
      shrinker.start_from(call) ||
      (call && call->bytes() > most_bytes && shrinker.start_from_rows_of(*call)) ||
      shrinker.start_from(spell_out_case(item, seed, std::min(failure.step.value_or(0) + 1, item.steps))) ||
      shrinker.start_from(spell_out_case(item, seed, item.steps));
  if (!found) return {{}, fmt::format("no standalone case of at most 256 MiB fails {} again", failure.name)};
  shrinker.reduce();

  const fs::path file = unused_file(folder, item.id);
  write_case(*shrinker.best, fmt::format("Fails the check {}. Shrunk from {}.", failure.name, item.id), file);
  std::vector<std::string> shapes;
  for (const auto& [name, tensor] : shrinker.best->inputs) shapes.push_back(name + to_text(tensor.shape));
  return {file, fmt::format("{} still fails with {}{}", failure.name, fmt::join(shapes, " "),
                            shrinker.out_of_time() ? " (stopped early)" : "")};
}

}  // namespace conformance
