// All that kernels can reach through a global address.
#pragma once

#include <map>

#include "ptx/memory/area.hpp"

namespace conformance::ptx {

class GlobalMemory {
 public:
  Area& add(Area area);
  void remove(std::uint64_t address);
  /// Its bytes are gone, but a finding can still name it.
  void retire(std::uint64_t address);

  /// Until `clear_tensors`, an allocation in which tensors lie can be reached only inside them. Tensors that
  /// overlap become one.
  void add_tensor(Area tensor);
  void clear_tensors() { tensors_.clear(); }

  /// Null unless one area holds them all.
  Area* find(std::uint64_t address, std::uint64_t bytes);
  /// Whether it is in an allocation, whatever tensors lie there.
  Area* allocation_at(std::uint64_t address);
  /// Such as "4 bytes past the end of Y". Empty if it is near nothing.
  std::string describe(std::uint64_t address) const;

  /// Accesses of different launches never race.
  void forget_accesses();

 private:
  using Areas = std::map<std::uint64_t, Area>;
  Areas allocations_;
  Areas tensors_;
  Areas retired_;
};

/// Such as "byte 16 of tile" or "4 bytes before the start of tile".
std::string describe(const Area& area, std::uint64_t address);

}  // namespace conformance::ptx
