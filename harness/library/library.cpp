#include "harness/library/library.hpp"

#include <nlohmann/json.hpp>

#include "harness/library/proof.hpp"
#include "harness/library/python_tensors.hpp"
#include "harness/library/session.hpp"
#include "harness/shrink/explicit_case.hpp"
#include "reports/case_text.hpp"
#include "reports/json_report.hpp"
#include "reports/printer.hpp"

namespace conformance {
namespace {

/// With its summary, its causes and the source lines that its cases have brought.
Message complete_report(const Message& request) {
  Report report = report_from_json(request.at("report").get<std::string>());
  for (CaseResult& result : report.cases) add_lines(report.run.lines, std::exchange(result.new_lines, {}));
  return to_json_text(report);
}

/// Those of several runs. A line is reached if any run has reached it.
Message joined_lines(const Message& request) {
  std::vector<FileLines> lines;
  for (const Message& own : request.at("lines"))
    add_lines(lines, {{own.at("file"), own.at("reached"), own.at("unreached")}});
  Message joined = Message::array();
  for (const FileLines& own : lines) {
    joined.push_back({{"file", own.file},
                      {"reached", own.reached},
                      {"unreached", own.unreached},
                      {"ranges", own.unreached_ranges()}});
  }
  return joined;
}

Message save_case(const Message& request) {
  write_case({.op = request.at("op"),
              .inputs = tensors_in(request.at("inputs")),
              .node = {},
              .members = parse_json(request.at("members").get<std::string>()).members()},
             request.at("description"), request.at("file").get<std::string>());
  return {};
}

/// Each with its allowances, from the tightest on.
Message grades() {
  Message all = Message::array();
  for (const std::string_view name : grade_names) {
    std::vector<std::string_view> allowed;
    for (std::size_t i = 0; i < allowance_names.size(); ++i) {
      if (allowances_of(grade_named(name).value())[i]) allowed.push_back(allowance_names[i]);
    }
    all.push_back(Message::array({name, allowed}));
  }
  return all;
}

Message answer(const Message& request) {
  // Never destroyed: libraries may hold its memory until the process ends.
  static Session* session = nullptr;
  const std::string what = request.at("ask");
  if (what == "version") return CONFORMANCE_VERSION;
  if (what == "grades") return grades();
  if (what == "prove") return prove(request);
  if (what == "complete_report") return complete_report(request);
  if (what == "joined_lines") return joined_lines(request);
  if (what == "describe_case")
    return describe_case(case_result_from_json(request.at("result").get<std::string>()), false);
  if (what == "save_case") return save_case(request);
  if (what == "start") session = new Session(request);
  if (session == nullptr) throw std::logic_error(what + " needs a backend");
  if (what == "start") return session->describe();
  if (what == "define") return session->define(request);
  if (what == "load") return session->load(request);
  if (what == "stored_inputs") return session->stored_inputs(request);
  if (what == "count_launches") return session->count_launches();
  if (what == "release_memory") return session->release_memory();
  if (what == "check") return session->check(request);
  throw std::logic_error("the request " + what + " is unknown");
}

}  // namespace

std::string answer_request(std::string_view request) {
  Message reply;
  try {
    reply["value"] = answer(Message::from_msgpack(request));
  } catch (const std::exception& error) {
    reply = {{"error", error.what()}};
  }
  std::string packed;
  Message::to_msgpack(reply, packed);
  return packed;
}

}  // namespace conformance
