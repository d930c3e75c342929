#include "ptx/host/host_stack.hpp"

#include <backtrace.h>
#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <span>
#include <vector>

#include "ptx/syntax/module.hpp"

namespace conformance::ptx {
namespace {

struct Frame {
  std::string symbol, file;
  int line = 0;
};

void ignore_error(void* /*data*/, const char* /*message*/, int /*number*/) {}

backtrace_state* symbols() {
  static backtrace_state* const state = backtrace_create_state(nullptr, 1, ignore_error, nullptr);
  return state;
}

std::set<std::string>& kernel_stubs() {
  static auto* const names = new std::set<std::string>;
  return *names;
}

std::string name_of(const std::string& path) { return std::filesystem::path(path).filename(); }

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [&](std::string_view start) { return text.starts_with(start); });
}

/// Inlined functions come first.
std::vector<Frame> frames_at(std::uintptr_t address) {
  std::vector<Frame> frames;
  backtrace_pcinfo(
      symbols(), address,
      [](void* data, std::uintptr_t, const char* file, int line, const char* symbol) {
        if (symbol != nullptr)
          static_cast<std::vector<Frame>*>(data)->push_back({symbol, file != nullptr ? file : "", line});
        return 0;
      },
      ignore_error, &frames);
  if (!frames.empty()) return frames;
  backtrace_syminfo(
      symbols(), address,
      [](void* data, std::uintptr_t, const char* symbol, std::uintptr_t, std::uintptr_t) {
        static_cast<std::vector<Frame>*>(data)->push_back({symbol != nullptr ? symbol : "", ""});
      },
      ignore_error, &frames);
  frames.resize(1);
  return frames;
}

bool is_of_the_toolkit(const Frame& frame) {
  const std::string name = readable_name(frame.symbol);
  if (kernel_stubs().contains(frame.symbol) || name.find("__device_stub") != std::string::npos) return true;
  if (!frame.file.empty()) return is_library_file(frame.file);
  const bool is_template = name.starts_with("cudaError ");
  return is_template || starts_with_any(name, {"__cuda", "libcudart_static",
                                               "std::", "thrust::", "cub::", "cudaLaunch", "cudaMalloc"});
}

}  // namespace

const HostStack* HostStack::here() {
  static auto* const known = new std::set<HostStack>;
  HostStack stack;
  std::span<std::uintptr_t> rest(stack.frames_);
  backtrace_simple(
      symbols(), 0,
      [](void* data, std::uintptr_t address) {
        auto& free = *static_cast<std::span<std::uintptr_t>*>(data);
        free.front() = address;
        free = free.subspan(1);
        return free.empty() ? 1 : 0;
      },
      ignore_error, &rest);
  return &*known->insert(stack).first;
}

void HostStack::pass_over(const std::string& symbol) { kernel_stubs().insert(symbol); }

HostStack::Description HostStack::describe() const {
  Description found{
      .callee = {}, .library = {}, .nearest_file = {}, .text = "code that has no names", .line = "host"};
  for (const std::uintptr_t address : frames_) {
    Dl_info info{};
    if (dladdr(reinterpret_cast<void*>(address), &info) == 0) continue;
    const std::string file = name_of(info.dli_fname);
    const bool is_own = starts_with_any(file, {"libconformance-", "libcuda.so"});
    if (!is_own && found.nearest_file.empty() && !file.starts_with("libc.so")) found.nearest_file = file;
    if (is_own || starts_with_any(file, {"libcublas", "libcurand", "libcufft", "libcusparse", "libcusolver",
                                         "libcudnn", "libnccl", "libnpp", "libnv"})) {
      if (info.dli_sname != nullptr)
        std::tie(found.callee, found.library) = std::pair{info.dli_sname, is_own ? "" : file};
      continue;
    }
    if (starts_with_any(file, {"libc.so", "libm.so", "libstdc++.so", "libgcc_s.so", "ld-linux"})) continue;
    for (const Frame& frame : frames_at(address)) {
      if (is_of_the_toolkit(frame)) continue;
      const std::string function = frame.symbol.empty() ? "a function" : readable_name(frame.symbol);
      found.line = frame.line != 0        ? fmt::format("{}:{}", name_of(frame.file), frame.line)
                   : frame.symbol.empty() ? file
                                          : function;
      found.text = frame.line != 0 ? fmt::format("{} at {}", function, found.line)
                                   : fmt::format("{} (no line: {} needs -g)", function, file);
      return found;
    }
  }
  return found;
}

}  // namespace conformance::ptx
