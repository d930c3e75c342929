// The implementation under test, behind the C ABI, with the backend that it runs on.
#pragma once

#include <conformance/plugin.h>

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "device/runtime/backends.hpp"

namespace conformance {

struct Implementation {
  std::string name;
  std::map<std::string, ConformanceOperator> operators;
  const Backend* backend = nullptr;
  std::unique_ptr<Runtime> runtime{};
  /// Buffers have no padding or guard pages, since compute-sanitizer watches their edges.
  bool exact_allocations = false;
  std::string version{};
  /// Runs whole programs, if the implementation can.
  std::optional<ConformanceOperator> programs{};
  /// Whether an operator's first call may compile it.
  bool compiles = false;
  /// By operator that it lacks: what its author may have meant for it.
  std::map<std::string, std::string> hints{};
  std::set<std::pair<std::string, std::optional<DType>>> compiled{};

  /// True once for each operator and type, if it `compiles`.
  bool may_compile(const std::string& id, std::optional<DType> type) {
    return compiles && compiled.emplace(id, type).second;
  }
  std::string why_lacking(const std::string& id) const;
  const ConformanceOperator* find(const std::string& id) const {
    const auto found = operators.find(id);
    return found == operators.end() ? nullptr : &found->second;
  }
};

/// How the Python process that hosts a worker describes its implementation, given a line for each operator:
/// its id and its outputs, between tabs. Returns null with a message if it cannot. Otherwise the message has
/// a line for each hint: an id, a tab and the text.
using HostedLoader = const ConformancePlugin* (*)(const char* impl, const char* ids, char* message,
                                                  std::size_t capacity);
void set_hosted_loader(HostedLoader loader);

/// The bundled Python file that adapts a library of that name. Empty if there is none.
std::filesystem::path adapter_file(const std::string& impl);
/// Whether its kernels are part of this program.
bool is_bundled(const std::string& impl);
bool is_hosted_by_python(const std::string& impl);

/// `impl` is as for --impl, and `backend` as for --backend. Throws UsageError.
Implementation load_implementation(const std::string& impl, const std::string& backend,
                                   bool exact_allocations = false);

}  // namespace conformance
