// A matrix in shared memory, as the 64 bits of a descriptor show it to wgmma.
#pragma once

#include "ptx/machine/pieces.hpp"
#include "ptx/matrices/fragments.hpp"

namespace conformance::ptx {

class DescribedMatrix {
 public:
  /// `fragment` is A or B, and gives its sizes. Of A, one warp takes the lines from `first_line` on.
  DescribedMatrix(const Instruction& instruction, Warp& warp, u64 descriptor, const Fragment& fragment,
                  unsigned first_line, bool is_transposed);

  /// Each warp that uses it must read it.
  void read(Warp& warp, Completion completion);
  bool has_unwritten_bytes() const { return !staged_.differences.empty(); }
  /// As `Fragment::unpack` does. The twin has the other value of each unwritten byte.
  template <class T>
  void unpack(bool wants_twin, T* matrix) const;

 private:
  const Instruction& instruction_;
  Fragment fragment_;
  bool is_transposed_;
  Pieces pieces_;
  /// Line after line, or if it is transposed, one step of all lines after another.
  Staged staged_;
};

}  // namespace conformance::ptx
