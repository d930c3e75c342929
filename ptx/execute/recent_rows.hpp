// For compiled code: the last few narrow results stay in the host's registers, and go to memory only when
// they have to. Most are read for the last time before that.
#pragma once

#include <algorithm>
#include <optional>

#include "ptx/machine/instruction.hpp"

namespace conformance::ptx {

class RecentRows {
 public:
  struct Row {
    /// Of the four that hold it.
    int first_register;
    std::optional<Slot> slot{};
    /// Its NaNs are still the host's.
    bool is_raw = false;
    bool is_stored = true;
    /// By the instruction that is being compiled.
    bool is_read_last = false;
  };

  Row* find(Slot slot) {
    auto* const found = std::ranges::find(rows_, slot, &Row::slot);
    return found != rows_.end() ? found : nullptr;
  }
  /// The one that this result will replace.
  Row& place_for(Slot slot) {
    if (Row* const own = find(slot)) return *own;
    auto* const spare =
        std::ranges::find_if(rows_, [](const Row& row) { return !row.slot || row.is_read_last; });
    return spare != rows_.end() ? *spare : rows_[0];
  }
  void forget_those_read_last() {
    for (Row& row : rows_) row = row.is_read_last ? Row{row.first_register} : row;
  }
  void add(Slot slot, bool is_raw) {
    Row& own = place_for(slot);
    own = {own.first_register, slot, is_raw, false};
    std::rotate(&own, &own + 1, rows_.end());
  }
  auto begin() { return rows_.begin(); }
  auto end() { return rows_.end(); }

 private:
  /// The oldest first.
  std::array<Row, 3> rows_{{{4}, {8}, {12}}};
};

}  // namespace conformance::ptx
