#include "harness/library/proof.hpp"

#include <nlohmann/json.hpp>

#include "harness/library/python_tensors.hpp"
#include "harness/support/names.hpp"
#include "harness/support/parallel.hpp"
#include "harness/values/tally.hpp"
#include "reports/json_report.hpp"

namespace conformance {
namespace {

Allowances allowances_in(const Message& names) {
  Allowances allowed;
  for (std::size_t i = 0; i < allowance_names.size(); ++i)
    allowed[i] = std::ranges::count(names.get<std::vector<std::string>>(), allowance_names[i]) > 0;
  return allowed;
}

Tallies tallies_of(const Message& tile, const Arithmetic& rules) {
  const TracedGraph graph = graph_in(tile);
  const Call call{{}, tensors_in(tile.at("inputs")), {}};
  const Tensors observed = tensors_in(tile.at("observed"));
  const Excused excused = tile.at("excused");
  Evaluation evaluation(rules, observed);
  evaluation.run_with_true_values([&](Evaluation& into) { graph.evaluate(call, into, excused); });
  Tallies tallies;
  for (const auto& [name, tensor] : observed) {
    if (std::optional<Tally> own = tally_of(evaluation, name, tensor)) tallies[name] = std::move(*own);
  }
  return tallies;
}

}  // namespace

Message prove(const Message& request) try {
  const Arithmetic rules(allowances_in(request.at("allowances")),
                         dtype_named(request.at("storage").get<std::string>()).value());
  const Message& tiles = request.at("tiles");
  std::vector<Tallies> parts(tiles.size());
  parallel_for(std::ssize(parts), processor_count(), [&](std::int64_t i) {
    parts[static_cast<std::size_t>(i)] = tallies_of(tiles[static_cast<std::size_t>(i)], rules);
  });

  Tallies totals;
  for (Tallies& part : parts) {
    for (auto& [name, own] : part) {
      Tally& total = totals[name];
      for (Tally::Miss& miss : own.worst) miss.position += total.stats.elements;
      for (const std::int64_t position : own.failed_positions)
        total.failed_positions.push_back(total.stats.elements + position);
      total.add(own);
    }
  }
  Message answer = Message::object();
  for (const auto& [name, total] : totals) {
    answer[name] = {{"errors", to_json_text(total.finished({DType::float32, {total.stats.elements}}))},
                    {"failed", total.failed_positions},
                    {"zeros_pass", total.zeros_pass},
                    {"zeros_are_right", total.zeros_are_right}};
  }
  return {{"outputs", answer}};
} catch (const std::range_error& error) {
  return {{"unprovable", error.what()}};
} catch (const Rejection& error) {
  // Within its bounds, a computed index may leave its axis.
  return {{"unprovable", error.what()}};
}

}  // namespace conformance
