// What fold_mid2 and fold_tail share: the control words, the error bits and the result ring.
#pragma once

#include "reference/model/operator.hpp"

namespace conformance::fold {

enum Word : std::uint8_t { pending, committed, first_draft, muted, counter, errors, accepted, cache_length };
enum Error : std::uint8_t { bad_status = 2, bad_cache_length = 4, bad_committed_length = 8, bad_ring = 16 };

inline constexpr std::int64_t record_words = 8;
using Words = std::vector<std::int64_t>;

inline Words words_of(const Tensor& tensor) { return tensor.integers(0, tensor.size()); }
bool is_live(const Call& call);
/// The OR of the call's status values, sign-extended.
std::int64_t status_of(const Call& call);

class Ring {
 public:
  explicit Ring(const Call& call);

  bool is_valid() const;
  /// The use of its address by a call that writes the record of this step counter, or none.
  AddressUse use(std::optional<std::int64_t> step) const;
  Words read(std::int64_t step) const;
  /// Expects the ring to be unchanged, but for `record` at this step's place.
  void expect(Evaluation& evaluation, std::optional<std::int64_t> step, const Words& record) const;
  std::string field_name(std::int64_t index) const;

 private:
  std::int64_t first_byte(std::int64_t step) const { return step % records_ * record_words * 8; }

  const Call& call_;
  const Address* address_;
  /// The address itself, or its offset into an int64 tensor.
  std::int64_t low_bits_;
  std::int64_t records_;
};

/// The base of both operators.
class FoldOperator : public Operator {
 public:
  using Operator::Operator;
  std::string field_name(const Call& call, const std::string& result, std::int64_t index) const override;

 protected:
  /// With status, ctl, ptrs and a ring. Lengths lie around `limit`.
  static Draft draw_state(Dice& dice, std::int64_t limit);
  /// Expects `words` in the explicit output if there is one, and otherwise in the input.
  static void expect_state(const Call& call, Evaluation& evaluation, const std::string& input,
                           const Words& words);
};

}  // namespace conformance::fold
