#include "ptx/libraries/work.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace conformance::ptx::libraries {
namespace {

bool lies_by_rows(const Operand& operand) {
  return operand.columns > 1 && operand.column_step == 1 && (operand.row_step != 1 || operand.rows == 1);
}

std::uint64_t address_of(const Operand& operand, std::int64_t elements) {
  return reinterpret_cast<std::uint64_t>(operand.start) +
         static_cast<std::uint64_t>(elements * bytes_of(operand.type));
}

}  // namespace

void LibraryWork::submit(Device& device, const void* stream, const char* what,
                         std::function<void(LibraryWork&)> work) {
  const auto run = [&device, work = std::move(work)](const Stream&) {
    ++device.calls_of_libraries;
    LibraryWork own(device);
    work(own);
    own.check_overlaps();
    device.late_stores.settle();
  };
  device.streams.submit(stream_of(device, stream),
                        {.kind = Task::Kind::kernel, .work = run, .origin = device.caller(), .name = what});
}

Finding LibraryWork::finding(Finding::Kind kind, const std::string& what,
                             std::optional<std::uint64_t> address) const {
  if (device_.origin() == nullptr) return {kind, "a library " + what, address};
  const HostStack::Description caller = device_.origin()->describe();
  return {kind,
          fmt::format("{}, called by {}, {}", caller.callee, caller.text, what),
          address,
          {caller.line, caller.callee}};
}

Area& LibraryWork::area_of(const Operand& operand, bool writes) const {
  const std::int64_t down = (operand.rows - 1) * operand.row_step;
  const std::int64_t across = (operand.columns - 1) * operand.column_step;
  const std::uint64_t first =
      address_of(operand, std::min<std::int64_t>(down, 0) + std::min<std::int64_t>(across, 0));
  const std::uint64_t end =
      address_of(operand, std::max<std::int64_t>(down, 0) + std::max<std::int64_t>(across, 0) + 1);
  const auto element = static_cast<std::uint64_t>(bytes_of(operand.type));
  const auto fail = [&](Finding::Kind kind, const char* cause, std::optional<std::uint64_t> address) {
    return finding(kind, fmt::format("{} {}, which {}", writes ? "writes" : "reads", operand.name, cause),
                   address);
  };
  if (Area* const area = device_.memory.find(first, end - first)) {
    if (first % element != 0) throw fail(Finding::Kind::misaligned, "is misaligned", first);
    if (writes && area->is_read_only) throw fail(Finding::Kind::trap, "is constant", first);
    return *area;
  }
  if (first != 0 && !device_.heap.is_hidden(operand.start) && device_.memory.describe(first).empty())
    throw fail(Finding::Kind::address_space, "is not in device memory", {});
  throw fail(Finding::Kind::illegal_address, "does not lie in one allocation",
             device_.memory.find(first, element) != nullptr ? end - element : first);
}

template <class Visit>
void LibraryWork::for_each_run(const Operand& operand, bool writes, Visit visit) {
  if (operand.rows == 0 || operand.columns == 0) return;
  Area& area = area_of(operand, writes);
  const std::int64_t length = operand.row_step == 1 ? operand.rows : 1;
  const auto bytes = static_cast<std::uint64_t>(length * bytes_of(operand.type));
  StreamRaces* const races = device_.stream_races();
  for (std::int64_t column = 0; column < operand.columns; ++column) {
    for (std::int64_t row = 0; row < operand.rows; row += length) {
      const std::uint64_t offset =
          address_of(operand, row * operand.row_step + column * operand.column_step) - area.address;
      if (races != nullptr) races->reach(area, offset, bytes, writes);
      visit(area, offset, bytes, column * operand.rows + row);
    }
  }
}

void LibraryWork::check_written(const Operand& operand, Area& area, std::uint64_t offset,
                                std::uint64_t bytes) const {
  if (!area.difference.any_in(offset, bytes)) return;
  const std::span own(&area.difference[offset], bytes);
  area.forget_what_the_host_wrote(offset, bytes);
  if (!has_unwritten(own)) return;
  device_.findings.add(Finding::Kind::unwritten, device_.origin(), nullptr, [&] {
    const auto first = std::ranges::find_if(own, [](std::byte byte) { return byte != std::byte{0}; });
    const std::uint64_t address = area.address + offset + static_cast<std::uint64_t>(first - own.begin());
    return finding(Finding::Kind::unwritten,
                   fmt::format("reads unwritten memory in {}: {}", operand.name, describe(area, address)));
  });
}

Operand LibraryWork::member(const Operand& batch, std::int64_t place) {
  Operand own = batch;
  own.start = reinterpret_cast<const void*>(address_of(batch, place * batch.batch_step));
  if (!std::exchange(own.is_indirect, false)) return own;
  // A pointer has the size of that type.
  const Operand pointer{"an array of pointers",
                        static_cast<const std::byte*>(batch.start) + place * bytes_of(DataType::f64),
                        DataType::f64};
  for_each_run(pointer, false, [&](Area& area, std::uint64_t offset, std::uint64_t bytes, std::int64_t) {
    check_written(pointer, area, offset, bytes);
    std::memcpy(static_cast<void*>(&own.start), area.data + offset, bytes);
  });
  return own;
}

Eigen::MatrixXd LibraryWork::load(const Operand& operand, Sharing sharing) {
  if (lies_by_rows(operand)) return load(operand.transposed(), sharing).transpose();
  // Before anything of its size is allocated.
  if (operand.rows > 0 && operand.columns > 0) area_of(operand, false);
  Eigen::MatrixXd values(operand.rows, operand.columns);
  const auto element = static_cast<std::uint64_t>(bytes_of(operand.type));
  for_each_run(operand, false,
               [&](Area& area, std::uint64_t offset, std::uint64_t bytes, std::int64_t place) {
                 check_written(operand, area, offset, bytes);
                 if (sharing == Sharing::apart)
                   read_.push_back({area.address + offset, area.address + offset + bytes, operand.name});
                 for (std::uint64_t at = 0; at < bytes; at += element)
                   values(place++) = read_element(operand.type, area.data + offset + at);
               });
  return values;
}

double LibraryWork::load(const Factor& factor) {
  return factor.on_device.start == nullptr ? factor.value : load(factor.on_device)(0);
}

void LibraryWork::store(const Operand& operand, const Eigen::MatrixXd& values) {
  if (lies_by_rows(operand)) return store(operand.transposed(), values.transpose());
  const auto element = static_cast<std::uint64_t>(bytes_of(operand.type));
  for_each_run(operand, true, [&](Area& area, std::uint64_t offset, std::uint64_t bytes, std::int64_t place) {
    written_.push_back({area.address + offset, area.address + offset + bytes, operand.name});
    for (std::uint64_t at = 0; at < bytes; at += element)
      write_element(operand.type, values(place++), area.data + offset + at);
    area.difference.mark_written(offset, bytes);
    area.was_written |= area.is_shared_with_host;
  });
}

// Here all is read before anything is written, which would give the result that a GPU only sometimes does.
void LibraryWork::check_overlaps() {
  const auto report = [&](const Run& written, const Run& other, const char* use) {
    device_.findings.add(Finding::Kind::race, device_.origin(), nullptr, [&] {
      return finding(Finding::Kind::race,
                     fmt::format("races with itself at {}: it writes {} there, and {} {}",
                                 device_.memory.describe(std::max(written.start, other.start)), written.name,
                                 use, other.name));
    });
  };
  std::ranges::sort(written_, {}, &Run::start);
  const auto twice = std::ranges::adjacent_find(
      written_, [](const Run& first, const Run& next) { return first.end > next.start; });
  if (twice != written_.end()) return report(*twice, *std::next(twice), "again for");
  for (const Run& read : read_) {
    const auto written = std::ranges::upper_bound(written_, read.start, {}, &Run::end);
    if (written != written_.end() && written->start < read.end) return report(*written, read, "reads");
  }
}

}  // namespace conformance::ptx::libraries
