// Random calls of group_query_attention, for --explore.
#pragma once

#include "reference/model/draft.hpp"

namespace conformance {

Draft draw_gqa(Dice& dice);
void draw_gqa_feature(const std::string& feature, Draft& draft, Dice& dice);

}  // namespace conformance
