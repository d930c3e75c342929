// One offline page. It holds the totals and an index of the cases as JSON, and the cases' details in
// compressed chunks that its script opens when they are looked at.
#include <zlib.h>

#include <algorithm>
#include <boost/archive/iterators/base64_from_binary.hpp>
#include <boost/archive/iterators/transform_width.hpp>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "html_assets.hpp"
#include "reports/diff.hpp"
#include "reports/json_report.hpp"
#include "reports/printer.hpp"
#include "reports/summary.hpp"

namespace conformance {
namespace {

using nlohmann::json;

constexpr std::size_t plain_cases = 20;
constexpr std::size_t chunk_cases = 400;

std::string deflated_base64(const std::string& text) {
  uLongf size = compressBound(text.size());
  std::vector<Bytef> packed(size);
  if (compress(packed.data(), &size, reinterpret_cast<const Bytef*>(text.data()), text.size()) != Z_OK) {
    throw std::bad_alloc();
  }
  using Encoder = boost::archive::iterators::base64_from_binary<
      boost::archive::iterators::transform_width<const Bytef*, 6, 8>>;
  return {Encoder(packed.data()), Encoder(packed.data() + size)};
}

std::vector<const CaseResult*> worst_first(const Report& report) {
  std::vector<const CaseResult*> cases;
  cases.reserve(report.cases.size());
  for (const CaseResult& result : report.cases) cases.push_back(&result);
  constexpr std::array<int, status_names.size()> ranks{3, 0, 4, 2, 1};
  std::ranges::stable_sort(
      cases, {}, [&](const CaseResult* result) { return ranks[static_cast<std::size_t>(result->status)]; });
  return cases;
}

/// Each case is its id, then numbers in `words`: operator, type, status, grade, tags and failed checks.
void add_cases(const Report& report, json& data) {
  std::map<std::string, std::size_t> numbers;
  json& words = data["words"] = json::array();
  const auto word = [&](std::string_view text) {
    const auto [entry, is_new] = numbers.emplace(text, numbers.size());
    if (is_new) words.push_back(text);
    return entry->second;
  };
  const std::vector<const CaseResult*> cases = worst_first(report);
  for (const char* list : {"cases", "plain", "chunks", "weak", "strength"}) data[list] = json::array();
  std::string chunk;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const CaseResult& result = *cases[i];
    std::string tags;
    for (const std::string& tag : result.tags) tags += tag + " ";
    std::string failures;
    std::set<std::string> seen;
    for (const Check& check : result.checks) {
      if (check.status == Status::fail && seen.insert(check.name).second) {
        failures += (failures.empty() ? "" : ", ") + check.name;
      }
    }
    data["cases"].push_back({result.id, word(result.op), word(result.dtype), word(name_of(result.status)),
                             word(grade_of(result).value_or("")), word(tags), word(failures)});
    const std::string details = to_json_text(result);
    if (i < plain_cases) data["plain"].push_back(json::parse(details));
    if (result.strength) data["strength"].push_back(json::parse(details));
    if (!result.weak.empty()) data["weak"].push_back({result.id, result.weak});
    chunk += (chunk.empty() ? "[" : ",") + details;
    if ((i + 1) % chunk_cases == 0 || i + 1 == cases.size()) {
      data["chunks"].push_back(deflated_base64(std::exchange(chunk, {}) + "]"));
    }
  }
  data["chunkCases"] = chunk_cases;
}

json by_name(const StatusCounts& statuses) {
  json counts = json::object();
  for (std::size_t i = 0; i < status_names.size(); ++i) counts[status_names[i]] = statuses.counts[i];
  return counts;
}

void add_totals(const Report& report, json& data) {
  const Summary summary = summarise(report);
  for (const char* list : {"groups", "fusions", "notChecked"}) data[list] = json::array();
  for (const auto& [key, group] : summary.groups) {
    json checks = json::object();
    for (const auto& [name, totals] : group.checks) {
      (checks[name] = by_name(totals.statuses))
          .update({{"elements", totals.elements}, {"differing", totals.differing}});
    }
    json outputs = json::array();
    for (const auto& [name, totals] : group.outputs) {
      json& output = outputs.emplace_back(json{{"name", name},
                                               {"errors", json::parse(to_json_text(totals.errors))},
                                               {"blindCalls", totals.blind_calls},
                                               {"decidedByAccuracy", totals.decided_by_accuracy}});
      if (const std::optional<Accuracy>& worst = totals.accuracy) {
        output["accuracy"] = {
            {"error", worst->error}, {"yardstick", worst->yardstick}, {"ratio", worst->ratio}};
      }
    }
    data["groups"].push_back({{"op", key.first},
                              {"dtype", key.second},
                              {"statuses", by_name(group.statuses)},
                              {"grade", group.grade.value_or("")},
                              {"outputs", outputs},
                              {"checks", checks}});
  }
  for (const auto& [check, first_case, cases] : summary.fusions) {
    json row{{"condition", check->fusion->condition},
             {"expected", check->fusion->expected},
             {"observed", check->fusion->observed},
             {"status", name_of(check->status)},
             {"id", first_case->id},
             {"cases", cases}};
    if (check->identity && check->identity->difference) {
      const Difference& first = *check->identity->difference;
      row["first"] = {
          {"tensor", first.tensor}, {"index", first.index}, {"first", first.first}, {"second", first.second}};
    }
    data["fusions"].push_back(std::move(row));
  }
  for (const auto& [key, count] : summary.not_checked) {
    data["notChecked"].push_back({key.first, key.second, count});
  }
  data["unlaunched"] = report.unlaunched_kernels();
  std::map<std::string, std::int64_t> tests_of_kernels;
  for (const CaseResult& result : report.cases) {
    if (result.tags != std::vector<std::string>{"test"}) continue;
    for (const std::int64_t kernel : result.launched) {
      if (kernel >= 0 && kernel < std::ssize(report.run.kernels))
        ++tests_of_kernels[report.run.kernels[static_cast<std::size_t>(kernel)]];
    }
  }
  data["kernels"] = json::array();
  for (const auto& [name, count] : tests_of_kernels)
    data["kernels"].push_back(json::array({name, std::to_string(count)}));
  data["unreached"] = json::array();
  for (const FileLines& file : report.partly_reached_files())
    data["unreached"].push_back({file.file, file.unreached_ranges(), file.unreached.size(),
                                 file.reached.size() + file.unreached.size()});
  data["skipped"] = summary.skipped;
  data["outsideDomain"] = summary.outside_domain;
}

json run_of(RunInfo run) {
  if (run.shard) run.shard->positions.clear();
  json described = json::parse(to_json_text(run));
  described["seed"] = std::to_string(run.seed);  // JavaScript's numbers stop at 2^53.
  return described;
}

std::string page_of(const Report& report, json data) {
  data["run"] = run_of(report.run);
  data["verdict"] = name_of(report.verdict());
  data["untested"] = json::array();
  for (const RequestedCases& part : report.untested())
    data["untested"].push_back({part.pattern, part.obstacle});
  data["causes"] = json::array();
  for (const Cause& cause : causes_of(report)) {
    json ids = json::array();
    for (const CaseResult* result : cause.cases) ids.push_back(result->id);
    data["causes"].push_back({{"headline", headline_of(cause)},
                              {"when", condition_text(cause)},
                              {"advice", cause.advice},
                              {"cases", ids}});
  }
  add_cases(report, data);
  add_totals(report, data);
  std::string text;
  // `<` occurs only inside JSON strings, where its escape means the same and cannot end the script element.
  for (const char c : data.dump(-1, ' ', false, json::error_handler_t::replace)) {
    text += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  }
  std::string page = html_assets::page;
  const auto insert = [&](std::string_view marker, std::string_view contents) {
    page.replace(page.find(marker), marker.size(), contents);
  };
  insert("/*STYLE*/", html_assets::style);
  insert("/*SCRIPT*/", html_assets::script);
  insert("/*DATA*/", text);
  return page;
}

}  // namespace

std::string to_html(const Report& report) { return page_of(report, json::object()); }

std::string to_html(const Report& after, const Diff& diff) {
  json changes = json::array();
  for (const Change& change : diff.changes) changes.push_back({change.kind, change.id, change.detail});
  return page_of(after, {{"diff",
                          {{"before", run_of(diff.before)},
                           {"titles", Change::titles},
                           {"changes", changes},
                           {"outputs", diff.outputs},
                           {"notes", diff.notes},
                           {"verdict", diff.verdict()},
                           {"passed", diff.exit_code() == 0}}}});
}

}  // namespace conformance
