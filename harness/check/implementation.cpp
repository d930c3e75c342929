#include "harness/check/implementation.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <bit>
#include <cstring>
#include <filesystem>
#include <sstream>

#include "device/builtin.hpp"
#include "device/emulator/services.hpp"
#include "harness/case/names.hpp"
#include "harness/check/foreign_code.hpp"
#include "harness/usage_error.hpp"
#include "reference/operator.hpp"

namespace conformance {
namespace {

const ConformanceHost* host() {
  static const ConformanceHost description{CONFORMANCE_ABI_VERSION, sizeof(ConformanceHost),
                                           &emulator::services()};
  return &description;
}

HostedLoader hosted_loader = nullptr;

const ConformancePlugin* open_hosted(const std::string& impl, std::map<std::string, std::string>& hints) {
  if (hosted_loader == nullptr) throw std::logic_error(impl + " can be loaded only in a Python process");
  std::string ids;
  for (const std::string& id : operator_ids()) ids += id + '\n';
  std::string message(8192, '\0');
  const ImplementationScope scope;
  const ConformancePlugin* plugin =
      hosted_loader(impl.c_str(), ids.c_str(), message.data(), message.size() - 1);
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
  const ConformancePlugin* plugin = entry(host());
  if (plugin == nullptr) throw UsageError(fmt::format("{}: conformance_plugin returned null", path));
  if (plugin->abi_version != CONFORMANCE_ABI_VERSION) {
    throw UsageError(fmt::format("{} has ABI version {}, and this release takes {}", path,
                                 plugin->abi_version, CONFORMANCE_ABI_VERSION));
  }
  if (plugin->target < CONFORMANCE_TARGET_CUDA || plugin->target > CONFORMANCE_TARGET_CPU) {
    throw UsageError(fmt::format("{} has the unknown target {}", path, plugin->target));
  }
  return plugin;
}

/// A plugin built against an older header has a shorter structure; its missing fields are zero.
ConformanceOperator checked_copy(const ConformanceOperator* given, const std::string& impl,
                                 bool runs_programs = false) {
  ConformanceOperator op{};
  if (given != nullptr) std::memcpy(&op, given, std::min(given->struct_size, sizeof(op)));
  if (op.id == nullptr || op.run == nullptr) {
    throw UsageError(fmt::format("{}: an operator lacks its struct_size, id or run", impl));
  }
  // A misspelt id would otherwise turn all of that operator's cases into skips.
  if (!runs_programs && find_operator(op.id) == nullptr) {
    throw UsageError(fmt::format("{}: {}", impl, unknown_name("operator", op.id, operator_ids())));
  }
  if (op.alignment > 256 || (op.alignment != 0 && !std::has_single_bit(op.alignment))) {
    throw UsageError(fmt::format("{}: the alignment of {} is {}, not a power of two up to 256", impl, op.id,
                                 op.alignment));
  }
  return op;
}

std::unique_ptr<Runtime> gpu_runtime([[maybe_unused]] bool exact_allocations) {
#ifdef CONFORMANCE_HAS_CUDA
  return make_cuda_runtime(exact_allocations);
#else
  throw NoGpu("this build has no CUDA backend");
#endif
}

const ConformancePlugin* builtin_plugin([[maybe_unused]] const Runtime& runtime) {
#ifdef CONFORMANCE_HAS_CUDA
  if (runtime.backend() == "cuda") return builtin_cuda_plugin(host());
#endif
  return builtin_emulator_plugin(host());
}

}  // namespace

std::string Implementation::why_lacking(const std::string& id) const {
  return "the implementation lacks " + id + (hints.contains(id) ? ": " + hints.at(id) : "");
}

void set_hosted_loader(HostedLoader loader) { hosted_loader = loader; }

bool is_hosted_by_python(const std::string& impl) {
  return impl == "onnxruntime" || lower_case(impl).ends_with(".py");
}

Implementation load_implementation(const std::string& impl, const std::string& backend,
                                   bool exact_allocations) {
  Implementation result{impl, {}, nullptr};
  const ConformancePlugin* plugin = impl == "builtin"           ? nullptr
                                    : is_hosted_by_python(impl) ? open_hosted(impl, result.hints)
                                                                : open_plugin(impl);
  std::string chosen = backend;
  if (plugin != nullptr) {
    chosen = std::array{"cuda", "emulator", "cpu"}.at(plugin->target - CONFORMANCE_TARGET_CUDA);
    // Asking for the emulator is asking for no GPU.
    if (backend != "auto" && backend != chosen && !(backend == "emulator" && chosen == "cpu")) {
      throw UsageError(fmt::format("{} is built for the backend {}, not {}", impl, chosen, backend));
    }
  } else if (backend == "cpu") {
    throw UsageError("the built-in kernels run on the backends cuda and emulator");
  }

  try {
    if (chosen == "auto" || chosen == "cuda") result.runtime = gpu_runtime(exact_allocations);
  } catch (const NoGpu& error) {
    if (chosen == "cuda") throw UsageError(error.what());
  }
  if (!result.runtime) result.runtime = chosen == "cpu" ? make_host_runtime() : make_emulator_runtime();
  if (plugin == nullptr) plugin = builtin_plugin(*result.runtime);
  for (std::size_t i = 0; i < plugin->operator_count; ++i) {
    ConformanceOperator op = checked_copy(plugin->operators[i], impl);
    if (!result.runtime->has_streams()) op.promises &= ~CONFORMANCE_PROMISE_GRAPH_CAPTURE;
    if (!result.operators.emplace(op.id, op).second) {
      throw UsageError(fmt::format("{} lists {} twice", impl, op.id));
    }
  }
  if (plugin->struct_size >= offsetof(ConformancePlugin, programs) + sizeof(void*)) {
    if (plugin->version != nullptr) result.version = plugin->version;
    if (plugin->programs != nullptr) result.programs = checked_copy(plugin->programs, impl, true);
  }
  result.compiles = is_hosted_by_python(impl);
  return result;
}

}  // namespace conformance
