// Operators whose references are PyTorch functions.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "harness/outside/graph_message.hpp"
#include "reference/model/operator.hpp"

namespace conformance {

/// Python, which answers what python/conformance/values/answers.py and tracing/answers.py know.
struct Tracer {
  std::function<Message(Message)> ask;
  /// Whether it runs in this process, and so can read tensors where they lie, on the host or on a GPU.
  bool shares_memory = false;
  bool shares_gpu = false;
};

/// Of an object from each name to its default.
std::vector<AttributeParameter> attributes_in(const Message& defaults);
Message to_message(const Attributes& attributes);

std::unique_ptr<const Operator> traced_operator(Signature signature, Tracer tracer);
/// Those of a Python file, once the tracer has been started. Throws UsageError.
std::vector<std::unique_ptr<const Operator>> traced_operators(const std::string& path);
/// Has the cases that conformance.check would make of that file's examples written, and gives their files.
std::vector<std::filesystem::path> made_case_files(const std::string& path, std::uint64_t seed);

}  // namespace conformance
