#include "device/interpreted/library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <stdexcept>

namespace conformance {
namespace {

namespace fs = std::filesystem;

/// The program, or the module that Python has loaded.
fs::path own_file() {
  Dl_info info;
  link_map* map = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_file), &info, reinterpret_cast<void**>(&map), RTLD_DL_LINKMAP);
  return fs::canonical(*map->l_name == 0 ? "/proc/self/exe" : map->l_name);
}

fs::path interpreter_folder() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2"))
    throw std::runtime_error("the PTX interpreter needs a CPU with AVX2, FMA and BMI2");
#endif
  const fs::path beside = own_file().parent_path();
  for (const fs::path& folder : {beside / "ptx", beside.parent_path() / "lib/conformance/ptx"}) {
    if (fs::exists(folder / "libconformance-ptx.so")) return folder;
  }
  throw std::runtime_error("the PTX interpreter, ptx/libconformance-ptx.so, is not beside " +
                           own_file().string());
}

}  // namespace

void choose_architecture(const std::string& name) {
  name.empty() ? unsetenv(architecture_variable) : setenv(architecture_variable, name.c_str(), 1);
}

std::vector<fs::path> stand_in_runtimes() {
  const fs::path folder = interpreter_folder();
  return {folder / "libcudart.so.12", folder / "libcudart.so.13"};
}

void* interpreter_symbol(const std::string& file, const char* name) {
  void* const library = dlopen((interpreter_folder() / file).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const symbol = library != nullptr ? dlsym(library, name) : nullptr;
  if (symbol == nullptr) throw std::runtime_error(dlerror());
  return symbol;
}

}  // namespace conformance
