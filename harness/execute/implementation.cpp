#include "harness/execute/implementation.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <filesystem>
#include <sstream>

#include "harness/execute/features.hpp"
#include "harness/execute/foreign_code.hpp"
#include "harness/support/bundled.hpp"
#include "harness/support/names.hpp"
#include "harness/support/usage_error.hpp"
#include "reference/model/operator.hpp"
#include "reference/numbers/grade.hpp"

namespace conformance {
namespace {

HostedLoader hosted_loader = nullptr;

const ConformancePlugin* open_hosted(const std::string& impl, std::map<std::string, std::string>& hints) {
  if (hosted_loader == nullptr) throw std::logic_error(impl + " can be loaded only in a Python process");
  std::string ids;
  for (const std::string& id : operator_ids()) {
    ids += id;
    for (const OutputParameter& output : find_operator(id)->signature().outputs) ids += '\t' + output.name;
    ids += '\n';
  }
  const std::filesystem::path file = adapter_file(impl);
  std::string message(8192, '\0');
  const ImplementationScope scope;
  const ConformancePlugin* plugin = hosted_loader(file.empty() ? impl.c_str() : file.c_str(), ids.c_str(),
                                                  message.data(), message.size() - 1);
  if (plugin == nullptr) throw UsageError(message.c_str());
  std::istringstream lines(message.c_str());
  for (std::string id; std::getline(lines, id, '\t');) std::getline(lines, hints[id]);
  return plugin;
}

const ConformancePlugin* open_plugin(const std::string& path) {
  const ImplementationScope scope;
  // Never closed: its kernels may be in use until the process ends.
  void* library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw UsageError(fmt::format("cannot load the plugin {}", dlerror()));
  const auto entry = reinterpret_cast<decltype(&conformance_plugin)>(dlsym(library, "conformance_plugin"));
  if (entry == nullptr) throw UsageError(fmt::format("{} does not export conformance_plugin", path));
  const ConformancePlugin* plugin = entry(plugin_host());
  if (plugin == nullptr) throw UsageError(fmt::format("{}: conformance_plugin returned null", path));
  if (plugin->abi_version != CONFORMANCE_ABI_VERSION) {
    throw UsageError(fmt::format("{} has ABI version {}, and this release takes {}; build it again", path,
                                 plugin->abi_version, CONFORMANCE_ABI_VERSION));
  }
  if (plugin->struct_size != sizeof(*plugin)) {
    throw UsageError(fmt::format("{} has the wrong struct_size; build it again with this release", path));
  }
  if (std::ranges::count(all_backends(), plugin->target, &Backend::target) == 0) {
    throw UsageError(fmt::format("{} has the unknown target {}", path, plugin->target));
  }
  return plugin;
}

ConformanceOperator checked_copy(const ConformanceOperator* given, const std::string& impl,
                                 bool runs_programs = false) {
  if (given != nullptr && given->struct_size != sizeof(*given)) {
    throw UsageError(
        fmt::format("{}: an operator has the wrong struct_size; build it again with this release", impl));
  }
  if (given == nullptr || given->id == nullptr || given->run == nullptr) {
    throw UsageError(fmt::format("{}: an operator lacks its id or run", impl));
  }
  const ConformanceOperator op = *given;
  // A misspelt id would otherwise turn all of that operator's cases into skips.
  if (!runs_programs && find_operator(op.id) == nullptr) {
    throw UsageError(fmt::format("{}: {}", impl, unknown_name("operator", op.id, operator_ids())));
  }
  if (op.alignment > 256 || (op.alignment != 0 && !std::has_single_bit(op.alignment))) {
    throw UsageError(fmt::format("{}: the alignment of {} is {}, not a power of two up to 256", impl, op.id,
                                 op.alignment));
  }
  if (op.grade != nullptr && !grade_named(op.grade)) {
    throw UsageError(fmt::format("{}: {}", impl,
                                 unknown_name("grade", op.grade, {grade_names.begin(), grade_names.end()})));
  }
  for (const std::string& feature : declared_features(op)) {
    Features known;
    for (const std::string& id : operator_ids()) known.merge(find_operator(id)->signature().features());
    // One list may serve all of an implementation's operators.
    if (!known.contains(feature))
      throw UsageError(
          fmt::format("{}: {}", impl, unknown_name("feature", feature, {known.begin(), known.end()})));
  }
  return op;
}

Backend::Entry bundled_entry(const std::string& impl, const Backend& backend) {
  return impl == "builtin" ? backend.builtin : backend.tensor_core;
}

/// Those that could run the plugin, or with null the bundled kernels, best first.
std::vector<const Backend*> usable_backends(const std::string& impl, const ConformancePlugin* plugin,
                                            const Backend* asked) {
  std::vector<const Backend*> usable;
  std::vector<std::string_view> names;
  for (const Backend& backend : all_backends()) {
    if (plugin != nullptr ? backend.target != plugin->target : bundled_entry(impl, backend) == nullptr)
      continue;
    names.push_back(backend.name);
    if (asked != nullptr && asked->name == backend.name) return {&backend};
    // Asking for an emulator is asking for no GPU, which host code satisfies too.
    if (backend.is_automatic && (asked == nullptr || (!asked->is_gpu() && !backend.has_streams())))
      usable.push_back(&backend);
  }
  if (!usable.empty() || asked == nullptr) return usable;
  throw UsageError(plugin == nullptr
                       ? fmt::format("the {} kernels run on the backends {}",
                                     impl == "builtin" ? "built-in" : impl, fmt::join(names, ", "))
                       : fmt::format("{} is built for the backend {}, not {}", impl, fmt::join(names, " or "),
                                     asked->name));
}

void start_first_of(const std::vector<const Backend*>& backends, Implementation& implementation) {
  for (const Backend* backend : backends) {
    try {
      implementation.runtime = backend->start(implementation.exact_allocations);
      implementation.backend = backend;
      return;
    } catch (const NoGpu& error) {
      if (backend == backends.back())
        throw UsageError(fmt::format("{}; --backend ptx needs none", error.what()));
    }
  }
}

}  // namespace

std::string Implementation::why_lacking(const std::string& id) const {
  return "the implementation lacks " + id + (hints.contains(id) ? ": " + hints.at(id) : "");
}

void set_hosted_loader(HostedLoader loader) { hosted_loader = loader; }

std::filesystem::path adapter_file(const std::string& impl) {
  // A plugin's file may have any name.
  if (is_bundled(impl) || impl.find_first_of("./") != std::string::npos ||
      std::filesystem::is_regular_file(impl))
    return {};
  const std::filesystem::path file = bundled("python") / "conformance/adapters" / (impl + ".py");
  return std::filesystem::exists(file) ? file : "";
}

bool is_bundled(const std::string& impl) { return impl == "builtin" || impl == "tensor_core"; }

bool is_hosted_by_python(const std::string& impl) {
  return impl == "onnxruntime" || is_python_file(impl) || !adapter_file(impl).empty();
}

Implementation load_implementation(const std::string& impl, const std::string& backend,
                                   bool exact_allocations) {
  Implementation result{.name = impl, .operators = {}, .exact_allocations = exact_allocations};
  const Backend* const asked = find_backend(backend);
  // Python's own libraries may hold the real runtime.
  if (asked != nullptr && asked->prepare != nullptr && !is_hosted_by_python(impl)) asked->prepare();
  const ConformancePlugin* plugin = is_bundled(impl)            ? nullptr
                                    : is_hosted_by_python(impl) ? open_hosted(impl, result.hints)
                                                                : open_plugin(impl);
  start_first_of(usable_backends(impl, plugin, asked), result);
  if (plugin == nullptr) plugin = bundled_entry(impl, *result.backend)(plugin_host());
  if (const std::string cause = result.runtime->why_unfit(); !cause.empty())
    throw UsageError(fmt::format("{}: {}", impl, cause));
  for (std::size_t i = 0; i < plugin->operator_count; ++i) {
    ConformanceOperator op = checked_copy(plugin->operators[i], impl);
    if (is_bundled(impl) && find_operator(op.id)->signature().is_outside) continue;
    if (!result.backend->has_streams()) op.promises &= ~CONFORMANCE_PROMISE_GRAPH_CAPTURE;
    if (!result.operators.emplace(op.id, op).second) {
      throw UsageError(fmt::format("{} lists {} twice", impl, op.id));
    }
  }
  if (plugin->version != nullptr) result.version = plugin->version;
  if (plugin->programs != nullptr) result.programs = checked_copy(plugin->programs, impl, true);
  result.compiles = is_hosted_by_python(impl);
  return result;
}

}  // namespace conformance
