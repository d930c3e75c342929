// How libraries find the driver's functions.
#include <dlfcn.h>
#include <fmt/core.h>

#include "ptx/device/emulation.hpp"
#include "ptx/driver/api.hpp"
#include "ptx/host/loaded_objects.hpp"

namespace conformance::ptx {
namespace {

void* function_named(const std::string& name, int version, std::uint64_t flags) {
  static void* const library =
      dlopen(object_at(reinterpret_cast<void*>(&context)).path, RTLD_NOW | RTLD_NOLOAD);
  // Of these, the second form takes further arguments. Of the others it takes 64-bit sizes, or is the same.
  const bool wants_first =
      (name == "cuGetProcAddress" && version < 12000) || (name == "cuStreamGetCtx" && version < 12050);
  constexpr std::uint64_t per_thread = 2;
  for (const char* form : {wants_first ? "" : "_v2", ""}) {
    for (const char* streams : {(flags & per_thread) != 0 ? "_ptsz" : "", ""}) {
      if (void* const found = dlsym(library, (name + form + streams).c_str())) return found;
    }
  }
  return nullptr;
}

std::string what_is_left_out(const HostStack::Description& caller) {
  if (!caller.library.empty())
    return fmt::format("{} of {} did not run, since that library holds only machine code. It is called by {}",
                       caller.callee, caller.library, caller.text);
  return fmt::format(
      "nothing of {} ran on the GPU, since it has its own copy of CUDA's runtime and has been stripped. Keep "
      "its symbols, or link it with -cudart shared (in CMake, CUDA_RUNTIME_LIBRARY Shared)",
      caller.nearest_file);
}

}  // namespace

CUDA_API(cuGetProcAddress_v2)(const char* name, void** function, int version, std::uint64_t flags,
                              int* result) {
  *function = function_named(name, version, flags);
  if (result != nullptr) *result = *function == nullptr ? 1 : 0;
  return Status::success;
}
CUDA_API(cuGetProcAddress)(const char* name, void** function, int version, std::uint64_t flags) {
  cuGetProcAddress_v2(name, function, version, flags, nullptr);
  return *function == nullptr ? Status::symbol_not_found : Status::success;
}
CUDA_STREAM_API(cudaGetDriverEntryPointByVersion)(const char* name, void** function, int version,
                                                  std::uint64_t flags, int* result) {
  return cuGetProcAddress_v2(name, function, version, flags, result);
}
CUDA_STREAM_API(cudaGetDriverEntryPoint)(const char* name, void** function, std::uint64_t flags,
                                         int* result) {
  return cuGetProcAddress_v2(name, function, 12000, flags, result);
}

/// NVIDIA's own code asks for tables that are not documented. Its compilers and tracers can do without them.
CUDA_API(cuGetExportTable)(const void** table) {
  *table = nullptr;
  const std::string_view asker = object_at(__builtin_return_address(0)).name();
  if (!asker.starts_with("libnv") && !asker.starts_with("libcupti"))
    answer([](Device&) { emulation::note_left_out(what_is_left_out(HostStack::here()->describe())); });
  return Status::not_supported;
}

}  // namespace conformance::ptx
