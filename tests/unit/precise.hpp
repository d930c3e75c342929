// 256-bit arithmetic from MPFR: numbers that share nothing with the references.
#pragma once

#include <mpfr.h>

#include <conformance/dtype.hpp>

namespace conformance {

class Precise {
 public:
  Precise(double x) : Precise(x, 256) {}
  Precise(const Precise& other) : Precise(0) { mpfr_set(value_, other.value_, MPFR_RNDN); }
  Precise& operator=(const Precise&) = delete;
  ~Precise() { mpfr_clear(value_); }

  double to_double() const { return mpfr_get_d(value_, MPFR_RNDN); }
  void operator+=(const Precise& other) { mpfr_add(value_, value_, other.value_, MPFR_RNDN); }

  friend Precise operator+(const Precise& a, const Precise& b) { return apply(mpfr_add, a, b); }
  friend Precise operator*(const Precise& a, const Precise& b) { return apply(mpfr_mul, a, b); }
  friend Precise operator/(const Precise& a, const Precise& b) { return apply(mpfr_div, a, b); }
  Precise rsqrt() const { return apply(mpfr_rec_sqrt, *this); }
  Precise softplus() const { return apply(mpfr_log1p, apply(mpfr_exp, *this)); }
  Precise sigmoid() const { return 1 / (1 + apply(mpfr_exp, -1 * *this)); }

  /// Correctly rounded to an IEEE format, subnormals and overflow included.
  double rounded_to(DType dtype) const {
    const int digits = dtype == DType::float32 ? 24 : dtype == DType::float16 ? 11 : 8;
    const int largest_exponent = dtype == DType::float16 ? 16 : 128;
    Precise result(0, digits);
    int direction = mpfr_set(result.value_, value_, MPFR_RNDN);
    const mpfr_exp_t lowest = mpfr_get_emin();
    const mpfr_exp_t highest = mpfr_get_emax();
    mpfr_set_emin(4 - largest_exponent - digits);
    mpfr_set_emax(largest_exponent);
    direction = mpfr_check_range(result.value_, direction, MPFR_RNDN);
    mpfr_subnormalize(result.value_, direction, MPFR_RNDN);
    mpfr_set_emin(lowest);
    mpfr_set_emax(highest);
    return result.to_double();
  }

  /// Any of MPFR's functions.
  template <class Function, class... Operands>
  static Precise apply(Function function, const Operands&... operands) {
    Precise result(0);
    function(result.value_, operands.value_..., MPFR_RNDN);
    return result;
  }

 private:
  Precise(double x, int digits) {
    mpfr_init2(value_, digits);
    mpfr_set_d(value_, x, MPFR_RNDN);
  }

  mpfr_t value_;
};

}  // namespace conformance
