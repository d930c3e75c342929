#include "harness/procedure/findings.hpp"

namespace conformance {

namespace {

std::array<std::string, 3> key_of(const Check& check) {
  const bool per_tensor = check.name == "values" || check.name == "accuracy" || check.name == "non_finite" ||
                          check.name == "expected";
  return {check.node, check.name, per_tensor ? check.tensor : ""};
}

}  // namespace

std::size_t Findings::record_at(std::size_t place, Check check) {
  check.node = node_;
  if (check.status == Status::fail) failed_.insert(check.name);
  if (check.status == Status::fail && !check.step) check.step = step_;
  const auto [entry, is_new] = places_.try_emplace(key_of(check), place);
  if (is_new) {
    checks_.insert(checks_.begin() + static_cast<std::ptrdiff_t>(place), std::move(check));
    for (std::size_t i = place + 1; i < checks_.size(); ++i) places_.at(key_of(checks_[i])) = i;
    return place + 1;
  }
  Check* const same = &checks_[entry->second];
  if (same->status == Status::fail || check.status == Status::skip) return place;

  if (same->status == Status::pass && check.status == Status::pass) {
    if (same->errors && check.errors) {
      same->errors->digest.bits *= 0x9E3779B97F4A7C15;  // So that the order of the steps counts.
      check.errors->add(*same->errors);
    }
    if (same->accuracy && (!check.accuracy || check.accuracy->ratio < same->accuracy->ratio)) return place;
    if (same->identity && check.identity) {
      if (same->identity->differing > 0) {
        check.identity->difference = same->identity->difference;
        check.message = same->message;
      }
      check.identity->elements += same->identity->elements;
      check.identity->differing += same->identity->differing;
    }
  }
  *same = std::move(check);
  return place;
}

}  // namespace conformance
