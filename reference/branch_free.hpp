// The path under which this header was released.
#pragma once
#include "reference/numbers/branch_free.hpp"
