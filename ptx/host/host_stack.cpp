#include "ptx/host/host_stack.hpp"

#include <backtrace.h>
#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <span>
#include <vector>

#include "ptx/host/loaded_objects.hpp"
#include "ptx/syntax/module.hpp"

namespace conformance::ptx {
namespace {

struct Frame {
  std::string symbol, file;
  int line = 0;
};

ScriptPlace::Locator locator = nullptr;
thread_local std::array<char, 256> script_place{};

std::string line_in(const std::string& place) { return place.substr(place.rfind(" at ") + 4); }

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

void ScriptPlace::set_locator(Locator locate) { locator = locate; }
std::string ScriptPlace::line() {
  return script_place[0] != 0 ? line_in(script_place.data()) : "an unknown line";
}
ScriptPlace::ScriptPlace() {
  if (locator != nullptr) locator(script_place.data(), script_place.size());
}
ScriptPlace::~ScriptPlace() { script_place[0] = 0; }

const HostStack* HostStack::here() {
  static auto* const known = new std::set<HostStack>;
  HostStack stack;
  stack.script_ = script_place.data();
  // Beside a line of Python, they only name the callee.
  constexpr std::size_t of_the_runtime = 12;
  std::span rest(stack.frames_.data(), stack.script_.empty() ? stack.frames_.size() : of_the_runtime);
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
    const bool is_own = file.starts_with("libconformance-");
    if (!is_own && found.nearest_file.empty() && !file.starts_with("libc.so")) found.nearest_file = file;
    if (is_own || is_of_nvidia(file)) {
      if (info.dli_sname != nullptr)
        std::tie(found.callee, found.library) = std::pair{info.dli_sname, is_own ? "" : file};
      continue;
    }
    if (!script_.empty()) break;
    if (starts_with_any(file, {"libc.so", "libm.so", "libstdc++.so", "libgcc_s.so", "ld-linux"})) continue;
    if (starts_with_any(file, {"libtorch", "libc10", "libgomp", "libpython", "python", "_multiarray"})) {
      found.text = "Python's code";
      continue;
    }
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
  if (!script_.empty()) std::tie(found.text, found.line) = std::pair{script_, line_in(script_)};
  return found;
}

}  // namespace conformance::ptx
