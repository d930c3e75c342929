#include "device/cuda/kernel_watch.hpp"

#include <cuda.h>
#if __has_include(<cupti.h>)
#include <cupti.h>
#endif

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include "device/cuda/driver.hpp"
#include "device/cuda/launch_origin.hpp"
#include "device/host/loaded_library.hpp"

namespace conformance::cuda {
namespace {

std::mutex mutex;
std::set<std::string> launched;
/// Until the awaited launch has come: the library whose launches do not count.
std::optional<std::string> ignored_library;
/// Once they have been asked for.
std::optional<Runtime::LaunchCounts> counts;

void add_kernels(const std::byte* fatbin, std::set<std::string>& symbols) {
  const auto load = driver_function<CUlibrary*, const void*, void*, void*, unsigned, void*, void*, unsigned>(
      "cuLibraryLoadData");
  const auto count_kernels = driver_function<unsigned*, CUlibrary>("cuLibraryGetKernelCount");
  const auto list_kernels = driver_function<CUkernel*, unsigned, CUlibrary>("cuLibraryEnumerateKernels");
  const auto get_name = driver_function<const char**, CUkernel>("cuKernelGetName");
  if (list_kernels == nullptr) throw std::runtime_error("that needs a driver for CUDA 12.4 or later");
  const auto succeed = [](int result) {
    if (result != 0) throw std::runtime_error("the driver cannot list them: error " + std::to_string(result));
  };
  CUlibrary library = nullptr;
  unsigned count = 0;
  succeed(load(&library, fatbin, nullptr, nullptr, 0, nullptr, nullptr, 0));
  succeed(count_kernels(&count, library));
  std::vector<CUkernel> kernels(count);
  if (count > 0) succeed(list_kernels(kernels.data(), count, library));
  for (CUkernel kernel : kernels) {
    const char* name = nullptr;
    succeed(get_name(&name, kernel));
    symbols.insert(name);
  }
  driver_function<CUlibrary>("cuLibraryUnload")(library);
}

/// The section has a fatbin for each source file, with padding between them.
std::set<std::string> kernels_in(std::span<const std::byte> section) {
  struct Header {
    std::uint32_t magic;
    std::uint16_t version, header_bytes;
    std::uint64_t bytes;
  };
  std::set<std::string> symbols;
  for (std::size_t at = 0; at + sizeof(Header) <= section.size();) {
    Header header{};
    std::memcpy(&header, &section[at], sizeof(header));
    const bool is_fatbin = header.magic == 0xBA55ED50;
    if (is_fatbin) add_kernels(&section[at], symbols);
    at += is_fatbin ? header.header_bytes + header.bytes : 1;
  }
  return symbols;
}

#if __has_include(<cupti.h>)
void note_call(void* /*user*/, CUpti_CallbackDomain /*domain*/, CUpti_CallbackId /*id*/, const void* data) {
  const auto& call = *static_cast<const CUpti_CallbackData*>(data);
  const std::string_view function = call.functionName;
  const bool launches =
      function.starts_with("cuLaunchKernel") || function.starts_with("cuLaunchCooperativeKernel");
  const bool replays = function.starts_with("cuGraphLaunch");
  if (call.callbackSite != CUPTI_API_ENTER || !(launches || replays)) return;
  const std::scoped_lock lock(mutex);
  if (launches && call.symbolName != nullptr) launched.insert(call.symbolName);
  // Whoever replays a graph, its kernels may be anybody's.
  if (ignored_library && is_foreign_launch(replays ? "" : *ignored_library)) ignored_library.reset();
  if (!counts || !is_foreign_launch("")) return;
  // A graph holds kernels of the user's own only if some have been captured.
  const bool is_pytorchs = replays ? counts->own == 0 : !is_foreign_launch("/libtorch_cuda");
  const auto is_within = [](const char* library) { return !is_foreign_launch(library); };
  ++(is_pytorchs ? counts->of_pytorch
     : std::ranges::any_of(std::array{"/libcublas", "/libcudnn", "/libcufft", "/libcusolver", "/libcusparse"},
                           is_within)
         ? counts->of_libraries
         : counts->own);
}

void subscribe() {
  static bool has_subscribed = false;
  if (has_subscribed) return;
  // Loaded only here, so that everything else runs without it. PyTorch brings its own, of any version.
  const std::string name = "libcupti.so." + std::to_string(CUDA_VERSION / 1000);
  void* cupti = dlopen(loaded_library_named("libcupti.so").value_or(name).c_str(), RTLD_NOW);
  if (cupti == nullptr) cupti = dlopen((CONFORMANCE_CUPTI_FOLDER "/" + name).c_str(), RTLD_NOW);
  if (cupti == nullptr) throw std::runtime_error(name + " is not on the library path");
  const auto start = reinterpret_cast<decltype(&cuptiSubscribe)>(dlsym(cupti, "cuptiSubscribe"));
  const auto enable = reinterpret_cast<decltype(&cuptiEnableDomain)>(dlsym(cupti, "cuptiEnableDomain"));
  CUpti_SubscriberHandle subscriber = nullptr;
  if (start(&subscriber, note_call, nullptr) != CUPTI_SUCCESS ||
      enable(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API) != CUPTI_SUCCESS)
    throw std::runtime_error("CUPTI does not start, perhaps because a profiler has it");
  has_subscribed = true;
}
#else
void subscribe() { throw std::runtime_error("this build's CUDA Toolkit had no CUPTI"); }
#endif

}  // namespace

std::set<std::string> watch_kernels(const std::string& plugin) {
  std::set<std::string> symbols = kernels_in(LoadedLibrary(plugin).section(".nv_fatbin"));
  if (!symbols.empty()) subscribe();
  return symbols;
}

void await_launch(const std::string& ignored) {
  subscribe();
  const std::scoped_lock lock(mutex);
  ignored_library = ignored;
}

bool has_launched() {
  const std::scoped_lock lock(mutex);
  return !ignored_library;
}

Runtime::LaunchCounts count_launches() {
  subscribe();
  const std::scoped_lock lock(mutex);
  return counts ? *counts : counts.emplace();
}

std::set<std::string> take_launched_kernels() {
  const std::scoped_lock lock(mutex);
  return std::exchange(launched, {});
}

}  // namespace conformance::cuda
