#include "ptx/memory/area.hpp"

#include <cstring>

namespace conformance::ptx {

void fill_with_poison(std::byte* bytes, std::uint64_t count, std::uint64_t address) {
  const std::uint32_t word = std::rotr(poison_word, static_cast<int>(8 * (address % 4)));
  std::uint64_t done = 0;
  for (; done + 4 <= count; done += 4) std::memcpy(bytes + done, &word, 4);
  std::memcpy(bytes + done, &word, count - done);
}

bool has_unwritten(std::span<const std::byte> differences) {
  return !differences.empty() &&
         (differences[0] != std::byte{0} ||
          std::memcmp(differences.data(), differences.data() + 1, differences.size() - 1) != 0);
}

void Area::forget_what_the_host_wrote(std::uint64_t offset, std::uint64_t count) {
  if (!is_shared_with_host || !difference.may_be_set()) return;
  // By words, since a byte of data often equals one of the poison.
  for (std::uint64_t word = offset / 4 * 4; word < offset + count; word += 4) {
    const std::uint64_t end = std::min(word + 4, bytes);
    bool is_written = false;
    for (std::uint64_t at = word; at < end; ++at)
      is_written |= difference[at] != std::byte{0} && data[at] != poison_at(address + at);
    if (is_written) difference.mark_written(word, end - word);
  }
}

}  // namespace conformance::ptx
