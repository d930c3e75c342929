// A diff as plain text and as Markdown.
#include <fmt/core.h>

#include <algorithm>

#include "reports/diff.hpp"
#include "reports/text.hpp"

namespace conformance {
namespace {

std::string describe(const RunInfo& run) {
  return fmt::format("{} on {} [{}], seed {}, {}", run.impl, run.device, run.backend, run.seed, run.started);
}

/// `heading(title, count)` before each kind's `line(change)`, of which there are at most `most`.
template <class Heading, class Line>
std::string changes_of(const Diff& diff, std::ptrdiff_t most, Heading heading, Line line) {
  std::string text;
  for (std::size_t kind = 0; kind < Change::titles.size(); ++kind) {
    const auto own =
        std::ranges::equal_range(diff.changes, static_cast<Change::Kind>(kind), {}, &Change::kind);
    if (own.empty()) continue;
    text += heading(Change::titles[kind], own.size());
    std::for_each_n(own.begin(), std::min(std::ssize(own), most),
                    [&](const Change& change) { text += line(change); });
    if (std::ssize(own) > most) text += fmt::format("- and {} more\n", std::ssize(own) - most);
  }
  return text;
}

}  // namespace

std::string to_text(const Diff& diff) {
  std::string text =
      fmt::format("from  {}\nto    {}\n", printable(describe(diff.before)), printable(describe(diff.after)));
  text += changes_of(
      diff, std::ssize(diff.changes),
      [](std::string_view title, std::size_t count) { return fmt::format("\n{} ({})\n", title, count); },
      [](const Change& change) {
        return fmt::format("  {}: {}\n", printable(change.id), printable(change.detail));
      });
  constexpr std::string_view layout = "{:23} {:9}{:>14}{:>12}\n";
  if (!diff.outputs.empty()) {
    text += "\n" + fmt::format(layout, "outputs of", "dtype", "bit-identical", "other bits");
  }
  for (const auto& [key, counts] : diff.outputs) {
    text += fmt::format(layout, printable(key.first), printable(key.second), counts[0], counts[1]);
  }
  text += "\n";
  for (const std::string& note : diff.notes) text += note + "\n";
  return text + diff.verdict() + "\n";
}

// Cut short, to fit a comment on a pull request.
std::string to_markdown(const Diff& diff) {
  std::string text = fmt::format("## {}\n\n- From {}\n- To {}\n", diff.verdict(),
                                 markdown_code(describe(diff.before)), markdown_code(describe(diff.after)));
  for (const std::string& note : diff.notes) text += "- " + note + "\n";
  text += changes_of(
      diff, 50,
      [](std::string_view title, std::size_t count) {
        return fmt::format("\n### {} ({})\n\n", title, count);
      },
      [](const Change& change) {
        return fmt::format("- {}: {}\n", markdown_code(change.id), markdown_code(change.detail));
      });
  if (!diff.outputs.empty()) {
    text += "\n| Outputs of | Type | Bit-identical | Other bits |\n|---|---|--:|--:|\n";
  }
  for (const auto& [key, counts] : diff.outputs) {
    text += fmt::format("| {} | {} | {} | {} |\n", markdown_code(key.first), markdown_code(key.second),
                        counts[0], counts[1]);
  }
  return text;
}

}  // namespace conformance
