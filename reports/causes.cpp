#include "reports/causes.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "reports/conditions.hpp"
#include "reports/summary.hpp"

namespace conformance {
namespace {

/// The checks that show one kind of fault.
struct Kind {
  std::vector<std::string_view> checks;
  const char* what;
  const char* advice = "";
};

/// Worst first. A case belongs to the first that it has, since the later ones mostly follow from that.
const std::vector<Kind>& kinds() {
  static const std::vector<Kind> all{
      {{"canaries"}, "a write outside a tensor", "look at the bounds of the store that the example places"},
      {{"inputs_unchanged"}, "a write to an input", "give the kernel a copy, or store elsewhere"},
      {{"guard_pages", "memcheck"},
       "an access outside a tensor",
       "mask the access, even if its value is dropped"},
      {{"shared_memory"}, "an access outside shared memory"},
      {{"address_space"}, "a mix-up of host and device memory"},
      {{"absent_outputs"}, "a write to an output that was not given"},
      {{"barrier", "synccheck"},
       "threads that miss a barrier",
       "let every thread reach each barrier and warp exchange, and give an mbarrier all that it expects"},
      {{"race"}, "a race", "order the two accesses that the example names, with a barrier or a fence"},
      {{"schedule", "racecheck", "repeat"},
       "a race, or a sum in no fixed order",
       "look for a missing barrier, or atomics on floats"},
      {{"interpreter"}, "code that the interpreter cannot run", "it may well be right: check it on a GPU"},
      {{"crash"}, "a crash"},
      {{"runtime"}, "a call that CUDA forbids"},
      {{"exit"}, "a program that fails by itself"},
      {{"timeout"}, "a hang", "if it is only slow, raise --timeout"},
      {{"alignment"}, "an assumed alignment", "declare an alignment of 16, or add a path for less"},
      {{"unwritten", "outputs_written"}, "unwritten output, or use of memory before it is written"},
      {{"stream_order"},
       "work off the call's stream",
       "launch everything on the stream that the call brings"},
      {{"early_start"},
       "a kernel that starts early and does not wait",
       "wait for the predecessor before the first access to a tensor or the workspace"},
      {{"side_stream"}, "work left on another stream", "make the call's stream wait for it before returning"},
      {{"graph_lifetime"},
       "a graph that a later call spoils",
       "ask for a workspace, or never free memory that a graph may hold"},
      {{"host_observer"}, "a record that is published before its payload"},
      {{"results"}, "other results than the reference returns"},
      {{"values", "accuracy", "rounding"}, "wrong values"},
      {{"non_finite"},
       "a NaN or an infinity that does not come out",
       "let it through, as the reference does"},
      {{"strides"}, "an ignored stride", "follow that tensor's strides, or answer unsupported for them"},
      {{"graph_replay"}, "a graph that does not replay", "mend it, or withdraw the promise graph_capture"},
      {{"in_place"}, "other results in place", "mend it, or withdraw the promise in_place"},
      {{"row_alone"}, "a row that depends on its batch"},
      {{}, "other results than an equivalent program gives"},
      {{"launch", "workspace"},
       "a call that ends in an error",
       "if these calls are outside its domain, answer unsupported"},
      {{"refusal_writes_nothing"}, "a write before a refusal", "validate before the first write"},
      {{"acceptance"},
       "a wrong answer on whether a call is valid",
       "for a bare kernel, give --profile kernel, and answer unsupported outside its domain"},
      {{"support"},
       "a valid call that it does not support",
       "if it serves only part of the contract, give --profile kernel"},
      {{"expected", "case", "strength"}, "a fault of the case itself"}};
  return all;
}

/// Any other check belongs to the kind that lists none.
std::size_t rank_of(const std::string& check) {
  auto found = std::ranges::find_if(
      kinds(), [&](const Kind& kind) { return std::ranges::count(kind.checks, check) > 0; });
  if (found == kinds().end())
    found = std::ranges::find_if(kinds(), [](const Kind& kind) { return kind.checks.empty(); });
  return static_cast<std::size_t>(found - kinds().begin());
}

/// Null if none has failed.
const Check* worst_check(const CaseResult& result) {
  const Check* worst = nullptr;
  for (const Check& check : result.checks) {
    if (check.status == Status::fail && (worst == nullptr || rank_of(check.name) < rank_of(worst->name)))
      worst = &check;
  }
  return worst;
}

std::string advice_on_values(const std::vector<const CaseResult*>& cases) {
  std::string loosest = "strict";
  std::size_t graded = 0;
  for (const CaseResult* result : cases) {
    if (!result->precision) continue;
    ++graded;
    if (is_looser(*result->precision, loosest)) loosest = *result->precision;
  }
  if (graded == 0) return "no grade allows this; --shrink makes a small case of it";
  if (graded < cases.size())
    return fmt::format("{} of them meet the grade {}, and {} meet none", graded, loosest,
                       cases.size() - graded);
  return fmt::format("{} the grade {}; declare that if its roundings are meant",
                     graded == 1 ? "it meets" : fmt::format("all {} meet", graded), loosest);
}

Cause cause_of(const Kind& kind, std::vector<const CaseResult*> cases, const Group& failed,
               const Group& passed) {
  std::ranges::stable_sort(cases, {}, [](const CaseResult* result) {
    // An empty call is the smallest, but shows least.
    const std::int64_t elements = result->facts ? result->facts->elements : 0;
    return std::pair(std::ranges::count(result->tags, "empty"), elements);
  });
  const Condition condition = condition_of(failed, passed);
  Cause cause{failed.front()->op,
              worst_check(*cases.front())->name,
              std::ssize(cases),
              cases.front()->id,
              condition.text(),
              kind.what,
              0,
              kind.advice,
              cases};
  cause.passing_alike =
      std::ranges::count_if(passed, [&](const Traits* traits) { return condition.holds_for(*traits); });
  if (cause.when.empty())
    cause.when = passed.empty() ? "no case passes" : "no size or option sets them apart";
  if (cause.check == "values" || cause.check == "accuracy") cause.advice = advice_on_values(cases);
  return cause;
}

}  // namespace

std::vector<Cause> causes_of(const Report& report) {
  if (report.count(Status::fail) == 0) return {};
  std::vector<Traits> traits;
  traits.reserve(report.cases.size());
  std::map<std::pair<std::size_t, std::string>, Group> failed;
  std::map<std::string, Group> passed;
  for (const CaseResult& result : report.cases) {
    const Traits& own = traits.emplace_back(traits_of(result));
    if (result.status == Status::pass && !is_trivial(result)) passed[own.op].push_back(&own);
    const Check* worst = result.status == Status::fail ? worst_check(result) : nullptr;
    if (worst != nullptr) failed[{rank_of(worst->name), own.op}].push_back(&own);
  }
  std::vector<Cause> causes;
  for (const auto& [key, group] : failed) {
    for (const Group& part : split_by_condition(group, passed[key.second])) {
      std::vector<const CaseResult*> cases;
      for (const Traits* own : part)
        cases.push_back(&report.cases[static_cast<std::size_t>(own - traits.data())]);
      causes.push_back(cause_of(kinds()[key.first], cases, part, passed[key.second]));
    }
  }
  std::ranges::stable_sort(causes, {},
                           [](const Cause& cause) { return std::pair(rank_of(cause.check), -cause.count); });
  return causes;
}

}  // namespace conformance
