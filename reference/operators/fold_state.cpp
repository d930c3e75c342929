#include "reference/operators/fold_state.hpp"

#include <array>
#include <cstring>
#include <numeric>

#include "reference/model/evaluation.hpp"

namespace conformance::fold {

bool is_live(const Call& call) { return call.input("ctl").integer_at(muted) == 0; }

std::int64_t status_of(const Call& call) {
  const Words values = words_of(call.input("status"));
  return std::accumulate(values.begin(), values.end(), std::int64_t{0}, std::bit_or());
}

Ring::Ring(const Call& call)
    : call_(call),
      address_(call.input("ptrs").address_at(0)),
      low_bits_(call.input("ptrs").integer_at(0)),
      records_(call.input("ptrs").integer_at(1)) {}

bool Ring::is_valid() const {
  return (address_ != nullptr || low_bits_ != 0) && low_bits_ % 8 == 0 && records_ >= 1 &&
         records_ < std::int64_t{1} << 57;
}

AddressUse Ring::use(std::optional<std::int64_t> step) const {
  AddressUse use{{"ptrs", 0}, low_bits_ != 0 && low_bits_ % 8 == 0};
  if (step) {
    use.first_byte = first_byte(*step);
    use.bytes = record_words * 8;
  }
  return use;
}

Words Ring::read(std::int64_t step) const {
  return call_.reachable.at(address_->tensor)
      .integers((address_->offset + first_byte(step)) / 8, record_words);
}

void Ring::expect(Evaluation& evaluation, std::optional<std::int64_t> step, const Words& record) const {
  if (address_ == nullptr) return;
  const Tensor& ring = call_.reachable.at(address_->tensor);
  std::vector<std::byte> bytes = ring.read(0, ring.size());
  if (step) std::memcpy(bytes.data() + address_->offset + first_byte(*step), record.data(), record_words * 8);
  evaluation.expect_exactly(address_->tensor, ring.with_bytes(std::move(bytes)));
}

std::string Ring::field_name(std::int64_t index) const {
  constexpr std::array names{"sequence word", "first token",   "second token",     "accepted count",
                             "status",        "pending token", "committed length", "third and fourth token"};
  const std::int64_t word = index - address_->offset / 8;
  if (word < 0) return "before the ring";
  return "record " + std::to_string(word / record_words) + ", word " + std::to_string(word % record_words) +
         " (" + names.at(static_cast<std::size_t>(word % record_words)) + ")";
}

std::string FoldOperator::field_name(const Call& call, const std::string& result, std::int64_t index) const {
  constexpr std::array names{
      "pending token",      "committed length", "first draft token",   "muted",
      "step counter",       "error bits",       "last accepted count", "head-cache length",
      "second draft token", "third draft token"};
  if (call.reachable.contains(result)) return Ring(call).field_name(index);
  if (result != "ctl" && result != "updated_ctl") return {};
  return index < std::ssize(names) ? names.at(static_cast<std::size_t>(index)) : "reserved word";
}

Draft FoldOperator::draw_state(Dice& dice, std::int64_t limit) {
  constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();
  const auto word = [&](std::int64_t usual) {
    return dice.one_in(12) ? dice.pick<std::int64_t>({-1, 0, limit - 4, limit - 2, limit, most, -most - 1})
                           : usual;
  };
  const Words ctl{word(7),
                  word(dice.between(0, limit / 2)),
                  word(9),
                  dice.one_in(8) ? 1 : 0,
                  word(dice.between(1, 40)),
                  dice.one_in(8) ? 6 : 0,
                  word(0),
                  word(dice.between(0, limit / 2)),
                  word(3)};
  const std::int64_t records = dice.extent(9);
  const std::string address = dice.one_in(12) ? dice.pick({"0", "4"}) : R"({"address_of": "ring"})";
  return {
      {},
      {{"status",
        {{DType::int32, {dice.count(300)}},
         dice.one_in(4) ? R"("fill": {"choice": [0, 0, 0, 0, 4, "min"]})" : cycle_of({0})}},
       {"ctl", {{DType::int64, {dice.pick({16, 16, 16, 8, 37})}}, cycle_of(ctl)}},
       {"ptrs",
        {{DType::int64, {2}},
         R"("values": [)" + address + ", " + std::to_string(dice.one_in(12) ? 0 : records) + "]"}},
       {"ring", {{DType::int64, {records, record_words}}, R"("memory": "mapped", )" + uniform_in(0, 99)}}}};
}

void FoldOperator::expect_state(const Call& call, Evaluation& evaluation, const std::string& input,
                                const Words& words) {
  const std::string output = "updated_" + input;
  evaluation.expect_exactly(call.wants(output) ? output : input,
                            Tensor::of_integers(call.input(input), words));
}

}  // namespace conformance::fold
