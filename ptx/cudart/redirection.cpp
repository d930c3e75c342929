// Brings here the calls that preloading does not: those of a static runtime, and those of a real library that
// was loaded by its path, or before this one. The first instructions of each function become a jump.
#include <dlfcn.h>

#include <array>
#include <cstring>

#include "ptx/cudart/api.hpp"
#include "ptx/host/loaded_objects.hpp"

namespace conformance::ptx {
namespace {

bool is_ours(const LoadedObject& object) {
  const std::string_view own = object_at(reinterpret_cast<void*>(&is_ours)).path;
  return std::string_view(object.path).starts_with(own.substr(0, own.rfind('/') + 1)) ||
         object.name().starts_with("conformance-");
}

const void* stand_in_for(const char* name) {
  static void* const library =
      dlopen(object_at(reinterpret_cast<void*>(&is_ours)).path, RTLD_NOW | RTLD_NOLOAD);
  const void* const found = dlsym(library, name);
  // The search goes on in the C library, which has cuserid.
  return found != nullptr && is_ours(object_at(found)) ? found : nullptr;
}

/// Its PTX is given out as machine code, which the driver's stand-in then takes.
void make_nvrtc_keep_ptx(const ObjectFile& file) {
  std::array<std::span<std::byte>, 4> found{};
  constexpr std::array<std::string_view, 4> names{"nvrtcGetCUBIN", "nvrtcGetCUBINSize", "nvrtcGetPTX",
                                                  "nvrtcGetPTXSize"};
  file.for_each_function(names, [&](const char* name, std::span<std::byte> code) {
    for (std::size_t i = 0; i < names.size(); ++i) found[i] = names[i] == name ? code : found[i];
  });
  for (std::size_t i = 0; i < 2 && !found[i + 2].empty(); ++i) redirect(found[i], found[i + 2].data());
}

void take_over(const LoadedObject& object, bool has_started) {
  if (is_ours(object) || is_of_pytorch(object.name())) return;
  const ObjectFile file(object);
  bool has_nvrtc = false;
  constexpr std::array<std::string_view, 3> starts{"cu", "__cuda", "nvrtcGetCUBIN"};
  file.for_each_function(starts, [&](const char* name, std::span<std::byte> code) {
    has_nvrtc |= *name == 'n';
    if (const void* const own = *name == 'n' ? nullptr : stand_in_for(name)) redirect(code, own);
  });
  if (has_nvrtc) make_nvrtc_keep_ptx(file);

  // PyTorch remembers that it has found no device.
  constexpr std::array<std::string_view, 1> device_count{"_ZN3c104cuda12device_countEv"};
  if (has_started && object.name().starts_with("libc10_cuda"))
    file.for_each_function(device_count, [](const char* name, std::span<std::byte> code) {
      if (std::strchr(name, '.') == nullptr) redirect(code, reinterpret_cast<void*>(+[] { return 1; }));
    });
}

/// Its constructors have told the real runtime of its kernels.
void register_again(const LoadedObject& object) {
  if (is_ours(object) || is_of_pytorch(object.name()) || is_of_nvidia(object.name())) return;
  const ObjectFile file(object);
  const std::span<const std::byte> fatbins = file.section(".nvFatBinSegment");
  if (fatbins.empty()) return;
  const std::span<const std::byte> table = file.section(".init_array");
  for (const auto constructor :
       std::span(reinterpret_cast<void (*const*)()>(table.data()), table.size() / sizeof(void*))) {
    if (begins_with_address_in(reinterpret_cast<const void*>(constructor), fatbins)) constructor();
  }
}

}  // namespace

/// Every program and library calls this hook of the profiler's before its constructors, if anything defines
/// it.
CUDA_EXPORT void __gmon_start__() {
  const int error = errno;
  take_over(object_at(__builtin_return_address(0)), false);
  errno = error;
}

/// For a function that only passes its arguments on to the one of this name in a stripped runtime.
CUDA_EXPORT void conformance_ptx_redirect(const char* name, std::byte* code, bool has_streams_per_thread) {
  const void* own = has_streams_per_thread ? stand_in_for((std::string(name) + "_ptsz").c_str()) : nullptr;
  own = own != nullptr ? own : stand_in_for(name);
  constexpr std::size_t shortest_function = 16;
  if (own != nullptr) redirect({code, shortest_function}, own);
}

/// For a process that has loaded this library late.
CUDA_EXPORT void conformance_ptx_take_over() {
  for_each_object([](const LoadedObject& object) { take_over(object, true); });
  // Only now, since a library may have brought its runtime after it.
  for_each_object(register_again);
}

}  // namespace conformance::ptx
