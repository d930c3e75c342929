// Operators whose references are PyTorch functions.
#pragma once

#include <functional>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "reference/model/operator.hpp"

namespace conformance {

/// To or from Python, where it travels as MessagePack.
using Message = nlohmann::json;
/// Answers the questions that python/conformance/tracing/answers.py knows.
using Tracer = std::function<Message(Message)>;

TensorSpec spec_in(const Message& tensor);
Message with_contents(const Tensor& tensor);

std::unique_ptr<const Operator> traced_operator(Signature signature, Tracer tracer);
/// Those of a Python file, once the tracer has been started. Throws UsageError.
std::vector<std::unique_ptr<const Operator>> traced_operators(const std::string& path);

}  // namespace conformance
