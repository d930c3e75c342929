// Functions made of + - * / alone, so that fills have the same bits under every libm.
#pragma once

namespace conformance {

/// For a base of 1 or more and an exponent in [-1, 0].
double portable_power(double base, double exponent);
/// sin(angle + quarter_turns * pi / 2), for an angle in [0, 2^40].
double portable_sine(double angle, int quarter_turns);

}  // namespace conformance
