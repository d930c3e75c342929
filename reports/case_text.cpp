#include "reports/case_text.hpp"

#include <fmt/core.h>

#include <sstream>

#include "reports/text.hpp"

namespace conformance {
namespace {

std::string describe_element(const std::string& tensor, const Element& element) {
  std::string text = fmt::format("    worst     {}{}{}\n", place(tensor, element.index),
                                 element.field.empty() ? "" : ": ", printable(element.field));
  for (const ShownInput& input : element.inputs) {
    text += fmt::format("    {:9} {} = {}\n", &input == element.inputs.data() ? "inputs" : "",
                        place(input.tensor, input.index), input.value);
  }
  const bool exact = element.low == element.high;
  text += fmt::format("    expected  {}{}  ({})\n",
                      exact ? "" : fmt::format("[{}, {}]  around ", element.low, element.high),
                      exact ? element.low : element.expected, element.expected_bits);
  return text + fmt::format("    actual    {}  ({}){}\n", element.actual, element.actual_bits,
                            element.ulps ? fmt::format(", {} ULP away", *element.ulps) : "");
}

std::string describe_check(const Check& check) {
  const std::string_view status = check.status == Status::skip ? "not checked" : name_of(check.status);
  const std::string where = (check.node.empty() ? "" : " at node " + printable(check.node)) +
                            (check.step ? fmt::format(" in step {}", *check.step) : "");
  std::string text = fmt::format("  {} {}{}{}{}\n", status, check.name, where,
                                 check.message.empty() ? "" : ": ", printable(check.message));
  if (check.status != Status::fail) return text;
  if (check.errors && check.errors->worst) text += describe_element(check.tensor, *check.errors->worst);
  if (check.identity && check.identity->difference) {
    const Difference& first = *check.identity->difference;
    text += fmt::format("    first     {} is {} ({}) against {} ({})\n", place(first.tensor, first.index),
                        first.first, first.first_bits, first.second, first.second_bits);
  }
  return text;
}

}  // namespace

std::string place(const std::string& tensor, const std::vector<std::int64_t>& index) {
  std::string text;
  for (const std::int64_t i : index) text += (text.empty() ? "" : ", ") + std::to_string(i);
  return fmt::format("{}[{}]", printable(tensor), text);
}

std::string describe_case(const CaseResult& result, bool all_checks) {
  std::string text =
      fmt::format("{} {}{}{}\n", result.status == Status::fail ? "FAIL" : name_of(result.status),
                  printable(result.id), result.message.empty() ? "" : ": ", printable(result.message));
  for (const Check& check : result.checks) {
    if (all_checks || check.status == Status::fail) text += describe_check(check);
  }
  if (result.status == Status::fail && result.precision) {
    text += fmt::format("  its values meet the {} grade\n", *result.precision);
  }
  std::istringstream log(result.log);
  for (std::string line; std::getline(log, line);) text += "  | " + printable(line) + "\n";
  if (!result.reproduce.empty()) text += "  reproduce: " + result.reproduce + "\n";
  return text;
}

}  // namespace conformance
