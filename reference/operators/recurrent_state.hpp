// One state matrix of linear attention, with a bound on its error that stays useful over many tokens.
#pragma once

#include "reference/numbers/bounded.hpp"

namespace conformance {

class RecurrentState {
 public:
  using Column = Eigen::ArrayXd;
  using Row = Eigen::Array<double, 1, Eigen::Dynamic>;

  explicit RecurrentState(Bounded initial);

  /// Scales each row by the exponential of its entry.
  void decay(const Column& logarithms);
  /// Adds key * value.
  void add(const Column& key, const Row& value);
  /// Adds key * beta * (value - key . state).
  void add_delta(const Column& key, const Row& value, double beta);

  /// scale * query . state, as one row.
  Bounded read(const Column& query, double scale) const;
  Bounded bounds() const { return settled(state_); }

 private:
  Row sum_error(const Column& weights, const Array& sizes) const;
  Row inherited_error(const Column& weights) const;
  void update(const Column& key, const Row& change, const Row& local_error, const Row& inherited);
  void note_reach(const Row& reach);
  Bounded settled(Bounded result) const;

  Bounded state_;  ///< With a radius for each element.
  Row norm_;       ///< The 2-norm of each column's error.
  Array terms_;    ///< The magnitudes that the last update added up.
  /// The magnitudes before this token's decay, which a kernel may apply after a sum over them.
  Array undecayed_;
  double key_reach_ = 0;  ///< This token's largest key element.
  /// Columns in which something may have overflowed.
  Eigen::Array<bool, 1, Eigen::Dynamic> lost_;
  double rounding_;
  double underflow_;
};

}  // namespace conformance
