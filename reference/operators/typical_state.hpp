// One state matrix of linear attention with its usual error, for the yardstick. It mirrors RecurrentState.
#pragma once

#include <array>

#include "reference/numbers/bounded.hpp"

namespace conformance {

class TypicalState {
 public:
  using Column = Eigen::ArrayXd;
  using Row = Eigen::Array<double, 1, Eigen::Dynamic>;

  explicit TypicalState(const Bounded& initial);

  void decay(const Column& logarithms);
  void add(const Column& key, const Row& value);
  void add_delta(const Column& key, const Row& value, double beta);

  Bounded read(const Column& query, double scale) const;
  Bounded bounds() const;

  /// A state in float32 is never narrowed as a whole.
  DType stored_as = DType::float32;

 private:
  static constexpr std::size_t longest_chunk = 64;

  void start_terms();
  bool is_chunked() const { return rules_.allows(Allowance::chunked_recurrence); }
  /// Of weights . state, from the roundings of this one sum.
  Row sum_variance(const Column& weights, const Row& sum) const;
  void update(const Column& key, const Row& change, const Row& change_variance);
  Bounded settled(Array value, Array error, double growth) const;

  Arithmetic rules_;
  Array value_;
  /// Of the errors that fall at random.
  Array variance_;
  /// The float32 roundings of the running sum, added up as if all fell one way, which with equal tokens they
  /// do.
  Array drift_;
  /// The squares of what the last update added up, or in a chunked form all those of its chunk.
  Array terms_;
  /// The last update's key, and the variance that it gave all rows alike.
  Column key_;
  Row fresh_variance_;
  /// The largest magnitude so far in each column.
  Row reach_;
  /// The relative variance of an operand that a kernel narrows.
  double narrowing_;
  /// The last tokens' largest log decays. A chunked form subtracts running sums of them.
  std::array<double, longest_chunk> recent_decays_{};
  std::size_t tokens_ = 0;
  std::size_t updates_ = 0;
  /// The most by which decays have enlarged any earlier term, and the delta steps that have stretched the
  /// state.
  double growth_ = 1;
  double stretches_ = 0;
  double longest_key_ = 0;
};

}  // namespace conformance
