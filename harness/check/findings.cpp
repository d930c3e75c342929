#include "harness/check/findings.hpp"

namespace conformance {

std::size_t Findings::record_at(std::size_t place, Check check) {
  check.node = node_;
  if (check.status == Status::fail && !check.step) check.step = step_;
  const auto same = std::ranges::find_if(checks_, [&](const Check& other) {
    const bool per_tensor = check.name == "values" || check.name == "expected";
    return other.name == check.name && other.node == check.node &&
           (!per_tensor || other.tensor == check.tensor);
  });
  if (same == checks_.end()) {
    checks_.insert(checks_.begin() + static_cast<std::ptrdiff_t>(place), std::move(check));
    return place + 1;
  }
  if (same->status == Status::fail || check.status == Status::skip) return place;

  if (same->status == Status::pass && check.status == Status::pass) {
    if (same->errors && check.errors) {
      same->errors->digest.bits *= 0x9E3779B97F4A7C15;  // So that the order of the steps counts.
      check.errors->add(*same->errors);
    }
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
