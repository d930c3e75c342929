#include "device/cuda/launch_origin.hpp"

#include <execinfo.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace conformance::cuda {
namespace {

struct Code {
  std::string_view library;
  std::uintptr_t start;
  std::uintptr_t bytes;
};

/// dladdr would search each library's symbols too, which in PyTorch's takes milliseconds.
std::vector<Code> loaded_code() {
  std::vector<Code> all;
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* found) {
        for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
          if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
          static_cast<std::vector<Code>*>(found)->push_back(
              {library->dlpi_name, library->dlpi_addr + segment.p_vaddr, segment.p_memsz});
        }
        return 0;
      },
      &all);
  return all;
}

bool holds(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

/// Innermost first, and each run of frames once.
std::vector<std::string_view> libraries_on_stack() {
  std::array<void*, 64> frames{};
  const std::vector<Code> code = loaded_code();
  std::vector<std::string_view> libraries;
  for (void* const frame : std::span(frames.data(), backtrace(frames.data(), frames.size()))) {
    const auto own = std::ranges::find_if(code, [&](const Code& item) {
      return reinterpret_cast<std::uintptr_t>(frame) - item.start < item.bytes;
    });
    if (own != code.end() && (libraries.empty() || libraries.back() != own->library))
      libraries.push_back(own->library);
  }
  return libraries;
}

}  // namespace

std::optional<std::string> loaded_library_named(std::string_view part) {
  for (const Code& code : loaded_code()) {
    if (holds(code.library, part)) return std::string(code.library);
  }
  return std::nullopt;
}

bool is_foreign_launch(std::string_view ignored) {
  const std::vector<std::string_view> libraries = libraries_on_stack();
  // The callback is the harness's, and so is a launch that comes straight from the same library.
  const auto caller = std::find_if(libraries.begin() + 1, libraries.end(), [](std::string_view library) {
    return !holds(library, "/libcupti.so") && !holds(library, "/libcuda.so");
  });
  if (caller == libraries.end() || *caller == libraries.front()) return false;
  return ignored.empty() || std::none_of(caller, libraries.end(),
                                         [&](std::string_view library) { return holds(library, ignored); });
}

}  // namespace conformance::cuda
