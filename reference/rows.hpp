// The path under which this header was released.
#pragma once
#include "reference/model/rows.hpp"
