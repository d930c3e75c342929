// Beside reference.hpp: the rest of what a reference can do with Bounded and BoundedTensor.
#pragma once

#include "reference/model/windows.hpp"
#include "reference/numbers/choices.hpp"
#include "reference/numbers/functions.hpp"
#include "reference/numbers/integers.hpp"
#include "reference/numbers/reductions.hpp"
#include "reference/numbers/statistics.hpp"
