#include "reports/json_report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace conformance {
namespace {

using Json = nlohmann::ordered_json;

/// Each type lists its fields once, for both directions. An `omissible` field is left out when it is empty.
#define FIELD(name) field(#name, value.name, false)
#define OMISSIBLE(name) field(#name, value.name, true)

template <class Value, class Model>
concept Is = std::same_as<std::remove_const_t<Value>, Model>;

void fields(Is<ShownInput> auto& value, auto field) { FIELD(tensor), FIELD(index), FIELD(value); }

void fields(Is<Element> auto& value, auto field) {
  FIELD(index), OMISSIBLE(field), OMISSIBLE(inputs), FIELD(expected), FIELD(low), FIELD(high), FIELD(actual);
  FIELD(expected_bits), FIELD(actual_bits), OMISSIBLE(ulps);
}

void fields(Is<FailureMap> auto& value, auto field) { FIELD(rows), FIELD(columns), FIELD(counts); }

void fields(Is<ErrorStats> auto& value, auto field) {
  FIELD(dtype), FIELD(shape), FIELD(elements), FIELD(failed), FIELD(unconstrained), FIELD(single_valued);
  FIELD(correctly_rounded), FIELD(max_ulps), FIELD(bound_share), OMISSIBLE(beyond_usual_tolerance),
      OMISSIBLE(worst);
  OMISSIBLE(next_worst), OMISSIBLE(map), OMISSIBLE(ulp_histogram), OMISSIBLE(ulps_by_magnitude);
  OMISSIBLE(digest), OMISSIBLE(bound_width), OMISSIBLE(blind), OMISSIBLE(noticed);
}

void fields(Is<Accuracy> auto& value, auto field) {
  FIELD(error), FIELD(yardstick), FIELD(ratio), FIELD(first), FIELD(count), OMISSIBLE(of_scale);
}

void fields(Is<Difference> auto& value, auto field) {
  FIELD(tensor), FIELD(index), FIELD(first), FIELD(first_bits), FIELD(second), FIELD(second_bits);
}

void fields(Is<Identity> auto& value, auto field) {
  FIELD(elements), FIELD(differing), OMISSIBLE(difference), OMISSIBLE(launches), OMISSIBLE(other_launches);
}

void fields(Is<MemoryFinding> auto& value, auto field) { FIELD(side), OMISSIBLE(offset); }

void fields(Is<Fusion> auto& value, auto field) { FIELD(condition), FIELD(expected), FIELD(observed); }

void fields(Is<Check> auto& value, auto field) {
  FIELD(name), FIELD(status), OMISSIBLE(message), OMISSIBLE(tensor), OMISSIBLE(node), OMISSIBLE(step);
  OMISSIBLE(errors), OMISSIBLE(identity), OMISSIBLE(memory), OMISSIBLE(fusion), OMISSIBLE(accuracy);
}

void fields(Is<Strength> auto& value, auto field) {
  FIELD(kind), FIELD(fault_class), FIELD(cases), FIELD(failed_cases), FIELD(checks), FIELD(examples),
      OMISSIBLE(ordinary_test_fails);
}

void fields(Is<CallFacts> auto& value, auto field) {
  FIELD(op), FIELD(elements), OMISSIBLE(sizes), OMISSIBLE(options);
}

void fields(Is<Cause> auto& value, auto field) {
  FIELD(op), FIELD(check), FIELD(count), FIELD(example), FIELD(when), FIELD(what), FIELD(passing_alike),
      OMISSIBLE(advice);
}

void fields(Is<FileLines> auto& value, auto field) { FIELD(file), FIELD(reached), FIELD(unreached); }

void fields(Is<CaseResult> auto& value, auto field) {
  FIELD(id), FIELD(op), FIELD(dtype), OMISSIBLE(description), OMISSIBLE(tags), FIELD(status),
      OMISSIBLE(message);
  FIELD(precision), OMISSIBLE(weak), FIELD(seconds), FIELD(checks), OMISSIBLE(log), OMISSIBLE(reproduce);
  OMISSIBLE(shrunk), OMISSIBLE(strength), OMISSIBLE(outside_domain), OMISSIBLE(facts), OMISSIBLE(launched);
  OMISSIBLE(new_lines);
}

void fields(Is<Shard> auto& value, auto field) {
  FIELD(index), FIELD(count), FIELD(cases), FIELD(digest), FIELD(positions);
}

void fields(Is<RequestedCases> auto& value, auto field) { FIELD(pattern), FIELD(ran), OMISSIBLE(obstacle); }

void fields(Is<RunInfo> auto& value, auto field) {
  FIELD(backend), FIELD(device), FIELD(impl), FIELD(seed), FIELD(precision), FIELD(versions), FIELD(started);
  FIELD(seconds), FIELD(complete), OMISSIBLE(visible_devices), OMISSIBLE(operators), OMISSIBLE(stale_entries),
      OMISSIBLE(shard);
  OMISSIBLE(requested), OMISSIBLE(hardware), OMISSIBLE(precisions), OMISSIBLE(profile), OMISSIBLE(variables),
      OMISSIBLE(features);
  OMISSIBLE(kernels), OMISSIBLE(kernels_unseen), OMISSIBLE(lines), OMISSIBLE(domains);
}

template <class T>
concept Record = requires(T value) { fields(value, [](auto&&...) {}); };
template <class T>
concept Optional = requires(T value) { value.has_value(); };
template <class T>
concept List = std::same_as<T, std::vector<typename T::value_type>>;

template <class T>
Json write(const T& value) {
  if constexpr (std::same_as<T, Status>) {
    return name_of(value);
  } else if constexpr (std::same_as<T, Digest>) {
    return value.bits == 0 ? "" : fmt::format("{:016x}", value.bits);
  } else if constexpr (Optional<T>) {
    return value ? write(*value) : Json();
  } else if constexpr (List<T>) {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(write(item));
    return list;
  } else if constexpr (Record<T>) {
    Json object = Json::object();
    fields(value, [&](const char* name, const auto& member, bool omissible) {
      Json json = write(member);
      if (!omissible ||
          !(json.empty() || (std::same_as<decltype(member), const std::int64_t&> && json == 0) ||
            (std::same_as<decltype(member), const bool&> && json == false) ||
            (json.is_string() && json.get_ref<const std::string&>().empty()))) {
        object[name] = std::move(json);
      }
    });
    return object;
  } else {
    return value;
  }
}

template <class T>
void read(const Json& json, T& value) {
  if constexpr (std::same_as<T, Status>) {
    const auto* found = std::ranges::find(status_names, json.get<std::string>());
    if (found == status_names.end()) throw std::runtime_error("unknown status " + json.dump());
    value = static_cast<Status>(found - status_names.begin());
  } else if constexpr (std::same_as<T, Digest>) {
    value.bits = std::strtoull(json.get<std::string>().c_str(), nullptr, 16);
  } else if constexpr (Optional<T>) {
    if (!json.is_null()) read(json, value.emplace());
  } else if constexpr (List<T>) {
    for (const Json& item : json.get_ref<const Json::array_t&>()) read(item, value.emplace_back());
  } else if constexpr (Record<T>) {
    fields(value, [&](const char* name, auto& member, bool omissible) {
      if (!omissible || json.contains(name)) read(json.at(name), member);
    });
  } else {
    json.get_to(value);
  }
}

// An implementation's messages need not be UTF-8.
std::string one_line(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

template <class T, class Reader>
T parse(std::string_view text, Reader reader) {
  try {
    T value;
    reader(Json::parse(text), value);
    return value;
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    throw std::runtime_error("not a conformance report: " +
                             std::string(cause.substr(cause.find(' ') + 1, 300)));
  }
}

}  // namespace

std::string to_json_text(const CaseResult& result) { return one_line(write(result)); }
std::string to_json_text(const ErrorStats& errors) { return one_line(write(errors)); }
std::string to_json_text(const std::vector<Cause>& causes) { return one_line(write(causes)); }

std::string to_json_text(const RunInfo& run) { return one_line(write(run)); }
CaseResult case_result_from_json(std::string_view text) { return parse<CaseResult>(text, read<CaseResult>); }
std::vector<Check> checks_from_json(std::string_view text) {
  return parse<std::vector<Check>>(text, read<std::vector<Check>>);
}
RunInfo run_info_from_json(std::string_view text) { return parse<RunInfo>(text, read<RunInfo>); }

// One case a line, so that grep and diff are of use.
std::string to_json_text(const Report& report) {
  Json summary;
  for (std::size_t i = 0; i < status_names.size(); ++i) {
    summary[std::string(status_names[i])] = report.count(static_cast<Status>(i));
  }
  std::string text = "{\"format\":" + std::to_string(report_format) +
                     ",\n\"run\":" + to_json_text(report.run) + ",\n\"summary\":" + one_line(summary) +
                     ",\n\"causes\":" + to_json_text(causes_of(report));
  if (!report.run.kernels.empty())
    text += ",\n\"unlaunched_kernels\":" + one_line(report.unlaunched_kernels());
  text += ",\n\"cases\":[";
  for (const CaseResult& result : report.cases) {
    text += (text.back() == '[' ? "\n" : ",\n") + to_json_text(result);
  }
  return text + "\n]}\n";
}

Report report_from_json(std::string_view text) {
  return parse<Report>(text, [](const Json& json, Report& report) {
    if (json.at("format") != report_format) {
      throw std::runtime_error("report format " + json.at("format").dump() + " is not known to this release");
    }
    read(json.at("run"), report.run);
    // The first release had three backends, and did not write this field.
    if (RunInfo& run = report.run; run.hardware.empty()) {
      run.hardware = run.backend == "cuda" ? "gpu" : run.backend == "emulator" ? "emulated" : "cpu";
    }
    read(json.at("cases"), report.cases);
  });
}

}  // namespace conformance
