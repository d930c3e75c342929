#include "ptx/machine/transfer.hpp"

namespace conformance::ptx {
namespace {

template <class Word>
bool is_any_set(const std::byte* bytes, const Reach& reach, unsigned words) {
  Word any = 0;
  if (reach.is_dense) {
    const auto* const run = reinterpret_cast<const Word*>(bytes + reach.offsets[0]);
    for (unsigned i = 0; i < words * warp_size; ++i) any |= run[i];
  } else {
    for_each_lane(reach.lanes, [&](unsigned lane) {
      const auto* const own = reinterpret_cast<const Word*>(bytes + reach.offsets[lane]);
      any |= own[0] | own[words - 1];
    });
  }
  return any != 0;
}

bool has_difference(const Reach& reach, unsigned bytes) {
  const std::byte* const difference = reach.area->difference.data();
  switch (bytes) {
    case 1:
      return is_any_set<std::uint8_t>(difference, reach, 1);
    case 2:
      return is_any_set<std::uint16_t>(difference, reach, 1);
    case 4:
      return is_any_set<std::uint32_t>(difference, reach, 1);
    default:
      return is_any_set<std::uint64_t>(difference, reach, bytes / 8);
  }
}

}  // namespace

bool begin_read(const Access& access, const Reach& reach) {
  Area& area = *reach.area;
  if (!access.writes && RaceDetector::watches(access, area)) RaceDetector(access, area).read(reach);
  if (area.difference.empty() || !has_difference(reach, access.bytes)) return false;
  for (Mask rest = reach.lanes;; rest &= rest - 1) {
    const std::uint64_t offset = reach.offsets[first_of(rest)];
    for (std::uint64_t at = offset; at < offset + access.bytes; ++at) {
      if (area.difference[at] == std::byte{0}) continue;
      access.note_unwritten(area, at);
      return true;
    }
  }
}

Writer::Writer(const Access& access, Area& area)
    : access_(access), area_(area), finds_races_(RaceDetector::watches(access, area)), races_(access, area) {}

/// A thread may put back unwritten bytes as it found them, in order to change their neighbours.
void Writer::check_is_written(unsigned lane, std::uint64_t offset, const Packet& packet) const {
  for (unsigned i = 0; i < access_.bytes; ++i) {
    if (packet.difference[i] == std::byte{0}) continue;
    if (!area_.difference.empty() && area_.difference[offset + i] == packet.difference[i] &&
        area_.data[offset + i] == packet.value[i] && access_.warp.unwritten_area == &area_)
      continue;
    return access_.warp.check_agreement(1U << lane,
                                        "the value stored to " + describe(area_, area_.address + offset + i),
                                        access_.instruction);
  }
}

template <unsigned Bytes>
void Writer::write_sized(unsigned lane, std::uint64_t offset, const Packet& packet, bool is_asynchronous) {
  std::byte* const data = area_.data + offset;
  std::byte* const difference = area_.difference.empty() ? nullptr : area_.difference.data() + offset;
  if (access_.warp.has_twin && !area_.is_scratch) check_is_written(lane, offset, packet);
  if (finds_races_) {
    // By words, since two values that share some bytes are still two values.
    constexpr unsigned word = std::min(Bytes, 4U);
    std::uint32_t changed = 0;
    for (unsigned i = 0; i < Bytes; i += word) {
      const bool is_new =
          std::memcmp(data + i, &packet.value[i], word) != 0 ||
          (difference != nullptr && std::memcmp(difference + i, &packet.difference[i], word) != 0);
      changed |= is_new ? ((1U << word) - 1) << i : 0;
    }
    races_.write(lane, offset, changed, is_asynchronous);
  }
  std::memcpy(data, packet.value.data(), Bytes);
  if (difference != nullptr) std::memcpy(difference, packet.difference.data(), Bytes);
  if (area_.observer != nullptr) (*area_.observer)();
}

void Writer::write(unsigned lane, std::uint64_t offset, const Packet& packet, bool is_asynchronous) {
  switch (access_.bytes) {
    case 1:
      return write_sized<1>(lane, offset, packet, is_asynchronous);
    case 2:
      return write_sized<2>(lane, offset, packet, is_asynchronous);
    case 4:
      return write_sized<4>(lane, offset, packet, is_asynchronous);
    case 8:
      return write_sized<8>(lane, offset, packet, is_asynchronous);
    default:
      return write_sized<16>(lane, offset, packet, is_asynchronous);
  }
}

}  // namespace conformance::ptx
