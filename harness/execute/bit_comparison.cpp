#include "harness/execute/bit_comparison.hpp"

#include <fmt/core.h>

#include <mutex>

#include "harness/support/parallel.hpp"
#include "reference/numbers/number_format.hpp"
#include "reference/numbers/vectorised.hpp"

namespace conformance {
namespace {

template <class Word>
CONFORMANCE_VECTORISED Differences differences_as(const std::byte* a, const std::byte* b, std::size_t count,
                                                  Word infinity) {
  const auto differ = [&](std::size_t i) {
    constexpr Word magnitude = static_cast<Word>(~Word{0}) >> 1;
    const auto x = static_cast<Word>(load_bits(a, i, sizeof(Word)));
    const auto y = static_cast<Word>(load_bits(b, i, sizeof(Word)));
    return x != y && std::min<Word>(x & magnitude, y & magnitude) <= infinity;
  };
  std::uint32_t differing = 0;
  for (std::size_t i = 0; i < count; ++i) differing += differ(i) ? 1 : 0;
  if (differing == 0) return {};
  std::size_t first = 0;
  while (!differ(first)) ++first;
  return {differing, static_cast<std::int64_t>(first)};
}

Differences differences_in(const Tensor& a, const Tensor& b, std::int64_t first, std::int64_t count) {
  const Tensor left = a.view({count}, first).fetched();
  const Tensor right = b.view({count}, first).fetched();
  Differences found = with_word_of(a.dtype, [&](auto infinity) {
    return differences_as(left.host_bytes().data(), right.host_bytes().data(),
                          static_cast<std::size_t>(count), infinity);
  });
  if (found.count > 0) found.first += first;
  return found;
}

Differences differences_between(WorkerResources& worker, const Tensor& a, const Tensor& b) {
  const Span span{DeviceMemory::address_of(a), a.bytes(), DeviceMemory::address_of(b)};
  if (span.address != nullptr && span.source != nullptr) {
    Runtime& runtime = worker.runtime();
    if (const auto counted = runtime.count_differences(span.address, span.source, a.dtype, a.size())) {
      return *counted;
    }
    if (!runtime.compare(std::array{span}).front()) return {};
  }
  constexpr std::int64_t piece = 1 << 19;
  Differences total;
  std::mutex mutex;
  parallel_for((a.size() + piece - 1) / piece, worker.threads, [&](std::int64_t i) {
    const Differences found = differences_in(a, b, i * piece, std::min(piece, a.size() - i * piece));
    const std::scoped_lock lock(mutex);
    total = {total.count + found.count, std::min(total.first, found.first)};
  });
  return total;
}

}  // namespace

Difference difference_at(const std::string& name, const Tensor& a, const Tensor& b, std::int64_t index) {
  const std::uint64_t x = a.bits_at(index);
  const std::uint64_t y = b.bits_at(index);
  return {name,
          unflatten(index, a.shape),
          element_text(a.dtype, x),
          bits_text(a.dtype, x),
          element_text(a.dtype, y),
          bits_text(a.dtype, y)};
}

Identity compare_bits(WorkerResources& worker, const Tensors& first, const Tensors& second) {
  Identity identity;
  for (const auto& entry : first) {
    const Tensor& a = entry.second;
    const Tensor& b = second.at(entry.first);
    if (a.dtype != b.dtype || a.size() != b.size()) {
      throw std::logic_error(entry.first + " has two types or sizes");
    }
    identity.elements += a.size();
    const Differences total = a.size() > 0 ? differences_between(worker, a, b) : Differences{};
    identity.differing += total.count;
    if (total.count == 0 || identity.difference) continue;
    identity.difference = difference_at(entry.first, a, b, total.first);
  }
  return identity;
}

std::string describe(const Identity& identity) {
  if (identity.differing == 0) return "bit-identical";
  return fmt::format(
      "{} of {} elements ({:.3g}%) differ", identity.differing, identity.elements,
      100.0 * static_cast<double>(identity.differing) / static_cast<double>(identity.elements));
}

}  // namespace conformance
