#include "ptx/syntax/fatbin.hpp"

#include <lz4.h>
#include <zstd.h>

#include <cstring>

#include "ptx/syntax/module.hpp"

namespace conformance::ptx {
namespace {

constexpr std::uint32_t magic = 0xBA55ED50;
constexpr std::size_t header_bytes = 16;
constexpr std::size_t least_entry_header = 64;
constexpr std::uint16_t kind_of_ptx = 1;
constexpr std::uint64_t with_lz4 = 0x2000;
constexpr std::uint64_t with_zstd = 0x8000;
constexpr std::uint64_t most_text = std::uint64_t{1} << 30;

std::span<const std::byte> part(std::span<const std::byte> bytes, std::uint64_t offset, std::uint64_t count) {
  if (offset > bytes.size() || count > bytes.size() - offset) throw ReadError("the fatbin is cut short");
  return bytes.subspan(offset, count);
}

template <class T>
T field(std::span<const std::byte> bytes, std::size_t offset) {
  T value;
  std::memcpy(&value, part(bytes, offset, sizeof(T)).data(), sizeof(T));
  return value;
}

}  // namespace

std::string EmbeddedPtx::text() const {
  const auto* const from = reinterpret_cast<const char*>(stored.data());
  std::string text;
  if ((flags & (with_lz4 | with_zstd)) == 0) {
    text.assign(from, stored.size());
  } else {
    if (full_bytes > most_text || stored.size() > most_text || full_bytes / 4096 > stored.size())
      throw ReadError("the fatbin claims an impossible size for its PTX");
    text.resize(full_bytes);
    const std::size_t made =
        (flags & with_zstd) != 0
            ? ZSTD_decompress(text.data(), text.size(), from, stored.size())
            : static_cast<std::size_t>(LZ4_decompress_safe(from, text.data(), static_cast<int>(stored.size()),
                                                           static_cast<int>(text.size())));
    if (made != full_bytes) throw ReadError("the fatbin's PTX cannot be decompressed");
  }
  text.resize(std::strlen(text.c_str()));
  return text;
}

std::vector<const void*> fatbins_at(const void* start) {
  struct Wrapper {
    std::uint32_t magic, version;
    const void* fatbin;
    /// Ends in null.
    const void* const* of_objects;
  };
  constexpr std::uint32_t of_wrapper = 0x466243B1, linked_version = 2;
  const auto first = field<std::uint32_t>({static_cast<const std::byte*>(start), 4}, 0);
  if (first != of_wrapper) return first == magic ? std::vector{start} : std::vector<const void*>{};
  const auto& wrapper = *static_cast<const Wrapper*>(start);
  std::vector<const void*> all;
  if (wrapper.version == linked_version && wrapper.of_objects != nullptr) {
    for (const void* const* own = wrapper.of_objects; *own != nullptr; ++own) all.push_back(*own);
  }
  return all.empty() ? std::vector{wrapper.fatbin} : all;
}

std::size_t fatbin_bytes(const void* start) {
  const auto* const bytes = static_cast<const std::byte*>(start);
  if (field<std::uint32_t>({bytes, 4}, 0) != magic) return 0;
  return header_bytes + field<std::uint64_t>({bytes, header_bytes}, 8);
}

std::vector<EmbeddedPtx> ptx_in(std::span<const std::byte> fatbin) {
  if (field<std::uint32_t>(fatbin, 0) != magic) throw ReadError("this is no fatbin");
  std::vector<EmbeddedPtx> found;
  for (auto rest = part(fatbin, header_bytes, field<std::uint64_t>(fatbin, 8)); !rest.empty();) {
    const std::size_t own_header = field<std::uint32_t>(rest, 4);
    if (own_header < least_entry_header) throw ReadError("an entry of the fatbin has too short a header");
    const auto padded = part(rest, own_header, field<std::uint64_t>(rest, 8));
    if (field<std::uint16_t>(rest, 0) == kind_of_ptx) {
      const auto flags = field<std::uint64_t>(rest, 40);
      const bool is_compressed = (flags & (with_lz4 | with_zstd)) != 0;
      found.push_back({field<int>(rest, 28),
                       is_compressed ? part(padded, 0, field<std::uint32_t>(rest, 16)) : padded, flags,
                       field<std::uint64_t>(rest, 56)});
    }
    rest = rest.subspan(own_header + padded.size());
  }
  return found;
}

}  // namespace conformance::ptx
