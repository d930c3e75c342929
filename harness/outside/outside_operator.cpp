#include "harness/outside/outside_operator.hpp"

#include <conformance/reference.h>
#include <dlfcn.h>
#include <fmt/core.h>

#include <bit>
#include <filesystem>
#include <ranges>
#include <utility>

#include "harness/case/suite.hpp"
#include "harness/execute/abi_call.hpp"
#include "harness/execute/foreign_code.hpp"
#include "harness/outside/traced_operator.hpp"
#include "harness/outside/tracer_link.hpp"
#include "harness/support/bundled.hpp"
#include "harness/support/names.hpp"
#include "harness/support/usage_error.hpp"
#include "reference/model/evaluation.hpp"
#include "reference/model/operator.hpp"
#include "reference/numbers/number_format.hpp"

namespace conformance {
namespace {

struct Record {
  std::string kind, name, text;
  std::vector<std::int64_t> integers;
  std::vector<double> reals;
};

struct Library {
  std::string path;
  decltype(&conformance_reference) entry;

  /// Throws Rejection, or UsageError.
  std::vector<Record> ask(const char* what, const ConformanceCall* call = nullptr,
                          const std::string& output = {}, std::int64_t number = 0) const {
    const auto read = [](const void* handle, std::size_t offset, std::size_t bytes, void* to) {
      const auto& tensor = *static_cast<const Tensor*>(handle);
      tensor.source->read(tensor.offset + offset, bytes, static_cast<std::byte*>(to));
    };
    const auto emit = [](void* context, const ConformanceRecord* r) {
      static_cast<std::vector<Record>*>(context)->push_back({r->kind,
                                                             r->name,
                                                             r->text,
                                                             {r->integers, r->integers + r->integer_count},
                                                             {r->reals, r->reals + r->real_count}});
    };
    std::vector<Record> records;
    const ConformanceQuestion question{sizeof(ConformanceQuestion),
                                       CONFORMANCE_REFERENCE_ABI_VERSION,
                                       what,
                                       call,
                                       output.c_str(),
                                       number,
                                       read,
                                       emit,
                                       &records};
    const std::int32_t status = entry(&question);
    if (status == CONFORMANCE_OK) return records;
    const std::string message = records.empty() ? "it gives no reason" : records.back().text;
    if (status == CONFORMANCE_REJECTED) throw Rejection(message);
    throw UsageError(fmt::format("the reference {} failed: {}", path, message));
  }
};

void add_to_signature(Signature& signature, const Record& record) {
  const auto flag = [&](std::size_t i) { return i < record.integers.size() && record.integers[i] != 0; };
  if (record.kind == "input") {
    signature.inputs.push_back({.name = record.name,
                                .dtype = dtype_named(record.text),
                                .optional = flag(0),
                                .on_host = flag(1),
                                .may_be_float32 = flag(2),
                                .any_type = flag(3)});
  }
  if (record.kind == "input_feature") signature.inputs.back().feature = record.name;
  if (record.kind == "attribute_feature") signature.attributes.back().feature = record.name;
  if (record.kind == "updated_without") signature.inputs.back().updated_without = record.name;
  if (record.kind == "output") signature.outputs.push_back({record.name, {}, flag(0), flag(1)});
  if (record.kind == "in_place_over") signature.outputs.back().in_place_over.push_back(record.name);
  if (record.kind == "int_attribute")
    signature.attributes.push_back({record.name, record.integers.at(1), flag(0)});
  if (record.kind == "float_attribute")
    signature.attributes.push_back(
        {record.name, FloatFormat(DType::float32).round(record.reals.at(0)), flag(0)});
  if (record.kind == "string_attribute") signature.attributes.push_back({record.name, record.text, flag(0)});
}

class OutsideOperator final : public Operator {
 public:
  OutsideOperator(Signature signature, Library library)
      : Operator(std::move(signature)), library_(std::move(library)) {}

  TensorSpec output_spec(const Call& call, const std::string& output) const override {
    const Record spec = ask("output_spec", call, output).at(0);
    return {dtype_named(spec.text).value(), spec.integers};
  }

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    std::optional<Bounded> alternative;
    std::optional<Array> true_values;
    const Arithmetic& rules = evaluation.rules();
    for (const Record& record : ask(rules.is_typical() ? "estimate" : "evaluate", call, "true_values",
                                    static_cast<std::int64_t>(rules.grade()))) {
      if (record.kind == "true_values") {
        true_values = Eigen::Map<const Array>(record.reals.data(), 1, std::ssize(record.reals));
        continue;
      }
      if (record.kind == "exact") {
        evaluation.expect_exactly(record.name, Tensor::of_integers({dtype_named(record.text).value(),
                                                                    {std::ssize(record.integers)}},
                                                                   record.integers));
        continue;
      }
      Bounded bounds(rules, 1, std::ssize(record.reals) / 2);
      std::copy_n(record.reals.begin(), bounds.size(), bounds.value.data());
      std::copy_n(record.reals.begin() + bounds.size(), bounds.size(), bounds.radius.data());
      if (record.kind == "alternative") {
        alternative = std::move(bounds);
        continue;
      }
      Expectation expectation{
          record.name, std::move(bounds), record.integers.at(0) != 0 ? ZeroSign::checked : ZeroSign::free,
          std::exchange(alternative, std::nullopt), std::exchange(true_values, std::nullopt)};
      if (record.integers.size() > 1) expectation.common_factor = std::bit_cast<double>(record.integers[1]);
      evaluation.expect(std::move(expectation));
    }
  }

  Draft draw(Dice& dice) const override {
    Draft draft;
    Signature drawn;
    for (const Record& record : ask("draw", {}, "", static_cast<std::int64_t>(dice.bits()))) {
      add_to_signature(drawn, record);
      if (record.kind == "tensor")
        draft.inputs[record.name] = {{dtype_named(record.text).value(), record.integers}};
      if (record.kind == "contents") draft.inputs[record.name].contents = record.text;
      if (record.kind == "optional_output") draft.optional_outputs.push_back(record.name);
      if (record.kind == "alias") draft.aliases[record.name] = record.text;
    }
    for (const AttributeParameter& attribute : drawn.attributes) {
      draft.attributes[attribute.name] = attribute.value;
    }
    return draft;
  }

  RowSplit rows(const Call& call) const override {
    RowSplit split;
    for (const Record& record : ask("rows", call)) {
      if (record.kind == "rows") split.rows = record.integers.at(0);
      if (record.kind == "before") split.axes[record.name].before = record.integers;
      if (record.kind == "after") split.axes[record.name].after = record.integers;
    }
    return split;
  }

  bool takes_uncertain_inputs() const override { return false; }
  bool may_be_refused(const Call& call) const override {
    return ask("may_be_refused", call).at(0).integers.at(0) != 0;
  }
  bool allows_in_place(const Call& call) const override {
    return ask("allows_in_place", call).at(0).integers.at(0) != 0;
  }

  std::vector<ElementRange> unspecified(const Call& call, const std::string& output) const override {
    std::vector<ElementRange> ranges;
    for (const Record& record : ask("unspecified", call, output))
      ranges.push_back({record.integers.at(0), record.integers.at(1)});
    return ranges;
  }

  std::vector<InputElement> sources(const Call& call, const std::string& output,
                                    std::int64_t index) const override {
    std::vector<InputElement> elements;
    for (const Record& record : ask("sources", call, output, index))
      elements.push_back({record.name, record.integers.at(0)});
    return elements;
  }

 private:
  void check_rules(const Call& call) const override { ask("check", call); }

  std::vector<Record> ask(const char* what, const Call& call, const std::string& output = {},
                          std::int64_t number = 0) const {
    ConformanceOperator named{};
    named.id = signature().id.c_str();
    AbiCall abi(named, call);
    for (const auto& [name, tensor] : call.inputs) {
      if (tensor.has_contents()) abi.set_address(name, const_cast<Tensor*>(&tensor));
    }
    const ConformanceCall described = abi.describe();
    return library_.ask(what, &described, output, number);
  }

  Library library_;
};

// A tensor's name finds its buffer.
void check_names(const Signature& signature, const std::string& path) {
  std::set<std::string> names{"workspace"};
  const auto is_new = [&](const auto& parameter) { return names.insert(parameter.name).second; };
  if (!std::ranges::all_of(signature.inputs, is_new) || !std::ranges::all_of(signature.outputs, is_new)) {
    throw UsageError(
        fmt::format("{}: two tensors of {} have one name, or one is named workspace", path, signature.id));
  }
  if (const Operator* other = find_operator(signature.id);
      other != nullptr && !other->signature().is_replaceable) {
    throw UsageError(fmt::format("{}: there is an operator named {} already", path, signature.id));
  }
}

std::vector<std::unique_ptr<const Operator>> library_operators(const std::string& path) {
  // Never closed: its operators are in use until the process ends.
  void* handle = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  use_default_float_mode();  // A library linked with -ffast-math changes it on loading.
  if (handle == nullptr) throw UsageError(fmt::format("cannot load the reference {}", dlerror()));
  Library library{path,
                  reinterpret_cast<decltype(&conformance_reference)>(dlsym(handle, "conformance_reference"))};
  if (library.entry == nullptr) {
    throw UsageError(fmt::format(
        "{} does not export conformance_reference; build it with conformance_add_reference", path));
  }
  const std::vector<Record> records = library.ask("describe");
  // Grades are asked for by number.
  if (records.empty() || records.front().kind != "grades" ||
      records.front().integers.at(0) != std::ssize(grade_names))
    throw UsageError(path + " knows other grades than this release; build it again");
  std::vector<Signature> signatures;
  for (const Record& record : records | std::views::drop(1)) {
    if (record.kind == "operator")
      signatures.push_back({.id = record.name, .inputs = {}, .outputs = {}, .is_outside = true});
    add_to_signature(signatures.back(), record);
  }
  if (signatures.empty()) throw UsageError(path + " registers no operator");
  std::vector<std::unique_ptr<const Operator>> operators;
  operators.reserve(signatures.size());
  for (Signature& signature : signatures)
    operators.push_back(std::make_unique<OutsideOperator>(std::move(signature), library));
  return operators;
}

}  // namespace

bool is_outside_operator(const std::string& id) {
  return find_operator(id) != nullptr && find_operator(id)->signature().is_outside;
}

std::vector<std::filesystem::path> bundled_cases(const std::string& folder) {
  std::vector<std::filesystem::path> paths;
  for (const auto& entry : std::filesystem::directory_iterator(bundled(folder))) {
    if (may_hold_cases(entry) && !is_outside_operator(entry.path().stem().string()))
      paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

void load_outside_operators(const std::vector<std::string>& paths) {
  std::vector<std::string> python_files;
  std::ranges::copy_if(paths, std::back_inserter(python_files), is_python_file);
  if (!python_files.empty()) start_tracer(python_files);
  for (const std::string& path : paths) {
    for (auto& op : is_python_file(path) ? traced_operators(path) : library_operators(path)) {
      check_names(op->signature(), path);
      register_operator(std::move(op));
    }
  }
}

}  // namespace conformance
