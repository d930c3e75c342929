// A matrix in shared memory, as the 64 bits of a descriptor show it to wgmma.
#pragma once

#include "ptx/machine/access.hpp"
#include "ptx/matrices/fragments.hpp"

namespace conformance::ptx {

class DescribedMatrix {
 public:
  /// `fragment` is A or B, and gives its sizes. Of A, one warp takes the lines from `first_line` on.
  DescribedMatrix(const Instruction& instruction, Warp& warp, u64 descriptor, const Fragment& fragment,
                  unsigned first_line, bool is_transposed);

  /// Each warp that uses it must read it. So many do, from this one on.
  void read(Warp& warp, Completion completion, unsigned warps);
  /// Line after line, or if it is transposed, one step of all lines after another.
  const std::byte* bytes() const { return values_.data(); }
  bool has_unwritten_bytes() const { return !differences_.empty(); }
  /// As `Fragment::unpack` does. The twin has the other value of each unwritten byte.
  template <class T>
  void unpack(bool wants_twin, T* matrix) const;

 private:
  const Instruction& instruction_;
  Fragment fragment_;
  bool is_transposed_;
  /// With a piece of 16 bytes in the place of each lane.
  boost::container::small_vector<Reach, 16> reaches_;
  boost::container::small_vector<std::byte, 8192> values_;
  /// As an area's.
  std::vector<std::byte> differences_;
};

}  // namespace conformance::ptx
