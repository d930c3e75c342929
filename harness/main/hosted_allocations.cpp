// The allocator that python/conformance/worker/allocations.py gives to PyTorch, CuPy and NumPy. Their
// deleters run while Python unwinds an exception too, so they cannot be Python functions.
#include <dlpack/dlpack.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "harness/execute/own_memory.hpp"

namespace {

using conformance::OwnMemory;

void* allocate(std::size_t bytes, const char* description) {
  return OwnMemory::instance() != nullptr ? OwnMemory::instance()->allocate(bytes, description) : nullptr;
}

bool release(const void* address) {
  return OwnMemory::instance() != nullptr && OwnMemory::instance()->release(address);
}

void* numpy_malloc(void* /*context*/, std::size_t bytes) {
  void* const guarded = allocate(bytes, "a NumPy array of its own");
  return guarded != nullptr ? guarded : std::malloc(bytes);
}

void* numpy_calloc(void* /*context*/, std::size_t count, std::size_t size) {
  void* const guarded = allocate(count * size, "a NumPy array of its own");
  return guarded != nullptr ? std::memset(guarded, 0, count * size) : std::calloc(count, size);
}

void* numpy_realloc(void* /*context*/, void* address, std::size_t bytes) {
  const std::optional<std::size_t> held =
      OwnMemory::instance() != nullptr ? OwnMemory::instance()->bytes_at(address) : std::nullopt;
  if (!held) return std::realloc(address, bytes);
  void* const moved = std::malloc(bytes);
  if (moved == nullptr) return nullptr;
  std::memcpy(moved, address, std::min(*held, bytes));
  release(address);
  return moved;
}

void numpy_free(void* /*context*/, void* address, std::size_t /*bytes*/) {
  if (!release(address)) std::free(address);
}

/// Laid out as NumPy's PyDataMem_Handler, version 1.
struct NumpyHandler {
  char name[127] = "conformance";
  std::uint8_t version = 1;
  void* context = nullptr;
  decltype(&numpy_malloc) on_malloc = numpy_malloc;
  decltype(&numpy_calloc) on_calloc = numpy_calloc;
  decltype(&numpy_realloc) on_realloc = numpy_realloc;
  decltype(&numpy_free) on_free = numpy_free;
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void* conformance_hosted_allocate(std::size_t bytes, const char* description) {
  return allocate(bytes, description);
}

/// The deleter of a DLManagedTensor that came from malloc.
void conformance_hosted_delete(DLManagedTensor* tensor) {
  release(tensor->dl_tensor.data);
  std::free(tensor);
}

const void* conformance_hosted_numpy_handler() {
  static const NumpyHandler handler;
  return &handler;
}
}
#pragma GCC visibility pop
