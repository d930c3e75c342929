#include "device/host/host_pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <limits>

namespace conformance {
namespace {

std::size_t available_host_bytes() {
  std::size_t available = std::numeric_limits<std::size_t>::max();
  std::ifstream meminfo("/proc/meminfo");
  for (std::string key; meminfo >> key; meminfo.ignore(256, '\n')) {
    if (std::size_t kibibytes = 0; key == "MemAvailable:" && meminfo >> kibibytes) {
      available = kibibytes * 1024;
    }
  }
  // A container's limit may be far below the machine's memory.
  std::size_t limit = 0;
  std::size_t used = 0;
  if (std::ifstream("/sys/fs/cgroup/memory.max") >> limit &&
      std::ifstream("/sys/fs/cgroup/memory.current") >> used) {
    available = std::min(available, limit - std::min(used, limit));
  }
  return available;
}

}  // namespace

std::size_t host_page_bytes() {
  static const auto bytes = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return bytes;
}

std::size_t whole_pages_above(std::size_t bytes) {
  return (bytes / host_page_bytes() + 1) * host_page_bytes();
}

Region map_host_pages(std::size_t bytes, Memory memory, Populate populate) {
  const auto exhausted = [&] {
    return OutOfMemory("no room for another " + std::to_string(bytes >> 20) + " MiB in host memory");
  };
  constexpr std::size_t worth_checking = std::size_t{64} << 20;
  if (bytes >= worth_checking && bytes + bytes / 4 > available_host_bytes()) throw exhausted();

  const std::size_t reserved = bytes + 2 * Region::guard_bytes;
  void* reservation = mmap(nullptr, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (reservation == MAP_FAILED) throw exhausted();
  std::byte* base = static_cast<std::byte*>(reservation) + Region::guard_bytes;
  const int flags =
      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | (populate == Populate::at_once ? MAP_POPULATE : 0);
  if (bytes > 0 && mmap(base, bytes, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED) {
    munmap(reservation, reserved);
    throw exhausted();
  }
  return {base, bytes, memory};
}

void unmap_host_pages(const Region& region) noexcept {
  munmap(region.base - Region::guard_bytes, region.bytes + 2 * Region::guard_bytes);
}

bool open_host_page(const void* address) {
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  return mprotect(reinterpret_cast<void*>(number - number % host_page_bytes()), 1, PROT_READ | PROT_WRITE) ==
         0;
}

void pass_signal_on(int signal, const siginfo_t& info, const struct sigaction& earlier) {
  sigaction(signal, &earlier, nullptr);
  if (info.si_code <= 0) raise(signal);  // A real fault repeats by itself; a sent signal does not.
}

void write_on_host(const Span& span) {
  if (span.source != nullptr) {
    std::memcpy(span.address, span.source, span.bytes);
  } else {
    std::memset(span.address, span.fill, span.bytes);
  }
}

void copy_on_host(const StridedCopy& strided) {
  // The usual layouts move a row at a time.
  if (strided.elements > 0 && strided.rank > 1 && strided.strides[strided.rank - 1] == 1) {
    const std::int64_t length = strided.extents[strided.rank - 1];
    const std::size_t bytes = static_cast<std::size_t>(length) * strided.element_bytes;
    for (std::int64_t row = 0; row < strided.elements / length; ++row) {
      std::byte* const spread = strided.address_of(row * length);
      std::byte* const packed = strided.dense + static_cast<std::size_t>(row) * bytes;
      std::memcpy(strided.collects ? packed : spread, strided.collects ? spread : packed, bytes);
      if (strided.collects) std::memset(spread, strided.fill, bytes);
    }
    return;
  }
  for (std::int64_t i = 0; i < strided.elements; ++i) strided.move(i);
}

std::optional<std::size_t> compare_on_host(const Span& span) {
  if (span.bytes == 0) return std::nullopt;
  const std::byte* begin = span.address;
  const std::byte* end = begin + span.bytes;
  if (span.source != nullptr) {
    if (std::memcmp(begin, span.source, span.bytes) == 0) return std::nullopt;
    return static_cast<std::size_t>(std::mismatch(begin, end, span.source).first - begin);
  }
  const auto fill = static_cast<std::byte>(span.fill);
  if (*begin == fill && std::memcmp(begin, begin + 1, span.bytes - 1) == 0) return std::nullopt;
  return static_cast<std::size_t>(std::find_if(begin, end, [&](std::byte b) { return b != fill; }) - begin);
}

}  // namespace conformance
