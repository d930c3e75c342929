// The path under which this header was released.
#pragma once
#include "reference/numbers/number_format.hpp"
