// Variables of the device, which the host names by their shadows.
#include "ptx/cudart/tasks.hpp"

namespace conformance::ptx {
namespace {

struct Registered {
  Program* program;
  std::string symbol;
};

std::map<const void*, Registered>& registered() {
  static auto* const by_shadow = new std::map<const void*, Registered>;
  return *by_shadow;
}

Area& area_of(const void* shadow) {
  require(registered().contains(shadow), Status::invalid_symbol);
  Area* const area = registered().at(shadow).program->variable(registered().at(shadow).symbol);
  require(area != nullptr, Status::invalid_symbol);
  return *area;
}

Status copy_to(const void* shadow, const void* from, std::size_t bytes, std::size_t offset, CopyKind kind,
               std::optional<void*> stream) {
  return answer([&](Device& device) {
    copy(device,
         {reinterpret_cast<void*>(area_of(shadow).address + offset), bytes, from, bytes, bytes, 1, kind},
         stream);
  });
}
Status copy_from(void* to, const void* shadow, std::size_t bytes, std::size_t offset, CopyKind kind,
                 std::optional<void*> stream) {
  return answer([&](Device& device) {
    copy(device,
         {to, bytes, reinterpret_cast<void*>(area_of(shadow).address + offset), bytes, bytes, 1, kind},
         stream);
  });
}

}  // namespace

CUDA_EXPORT void __cudaRegisterVar(Program* program, const void* shadow, char*, const char* symbol) {
  if (program != nullptr) answer([&](Device&) { registered()[shadow] = {program, symbol}; });
}
CUDA_EXPORT void __cudaRegisterManagedVar(Program* program, void** pointer, char*, const char* symbol) {
  answer([&](Device&) {
    const Area* const area = program->variable(symbol);
    if (area != nullptr) registered()[*pointer = area->data] = {program, symbol};
  });
}
CUDA_EXPORT char __cudaInitModule(Program*) { return 1; }

CUDA_API(cudaGetSymbolAddress)(void** address, const void* shadow) {
  return answer([&](Device&) { give(address, reinterpret_cast<void*>(area_of(shadow).address)); });
}
CUDA_API(cudaGetSymbolSize)(std::size_t* bytes, const void* shadow) {
  return answer([&](Device&) { give(bytes, area_of(shadow).bytes); });
}
CUDA_STREAM_API(cudaMemcpyToSymbol)(const void* shadow, const void* from, std::size_t bytes,
                                    std::size_t offset, CopyKind kind) {
  return copy_to(shadow, from, bytes, offset, kind, std::nullopt);
}
CUDA_STREAM_API(cudaMemcpyToSymbolAsync)(const void* shadow, const void* from, std::size_t bytes,
                                         std::size_t offset, CopyKind kind, void* stream) {
  return copy_to(shadow, from, bytes, offset, kind, stream);
}
CUDA_STREAM_API(cudaMemcpyFromSymbol)(void* to, const void* shadow, std::size_t bytes, std::size_t offset,
                                      CopyKind kind) {
  return copy_from(to, shadow, bytes, offset, kind, std::nullopt);
}
CUDA_STREAM_API(cudaMemcpyFromSymbolAsync)(void* to, const void* shadow, std::size_t bytes,
                                           std::size_t offset, CopyKind kind, void* stream) {
  return copy_from(to, shadow, bytes, offset, kind, stream);
}

}  // namespace conformance::ptx
