// The program and its shared libraries, as files and in memory. Any of this may run before the constructors.
#pragma once

#include <link.h>

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

namespace conformance::ptx {

struct LoadedObject {
  /// Empty for the program itself.
  const char* path = "";
  /// What is added to the addresses in its file.
  std::uintptr_t base = 0;

  std::string_view name() const;
};

/// By a library's name. The kernels of these are machine code alone.
bool is_of_pytorch(std::string_view name);
bool is_of_nvidia(std::string_view name);

LoadedObject object_at(const void* address);
void for_each_object(const std::function<void(const LoadedObject&)>& visit);

/// A file that cannot be read has no sections.
class ObjectFile {
 public:
  explicit ObjectFile(const LoadedObject& object);
  ObjectFile(const ObjectFile&) = delete;
  ObjectFile& operator=(const ObjectFile&) = delete;
  ~ObjectFile();

  /// In memory.
  std::span<const std::byte> section(std::string_view name) const;
  /// Those that it defines, exported or not, whose names start so. A stripped file has only the former.
  void for_each_function(std::span<const std::string_view> starts,
                         const std::function<void(const char* name, std::span<std::byte> code)>& visit) const;

 private:
  std::uintptr_t base_;
  std::span<const char> bytes_;
  std::span<const ElfW(Shdr)> sections_;
};

/// Whoever calls that code from now on gets `to`.
void redirect(std::span<std::byte> code, const void* to);
/// Whether a function takes an address in `data` within its first instructions.
bool begins_with_address_in(const void* function, std::span<const std::byte> data);

}  // namespace conformance::ptx
