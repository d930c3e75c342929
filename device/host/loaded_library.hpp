// What a shared library's file says about the copy that this process has loaded.
#pragma once

#include <elf.h>

#include <fstream>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace conformance {

class LoadedLibrary {
 public:
  /// Throws std::runtime_error.
  explicit LoadedLibrary(const std::string& path);

  /// Empty if it has none of that name.
  std::span<const std::byte> section(std::string_view name);
  /// Their symbols by their code. Empty if the file is stripped.
  std::map<const std::byte*, std::string> functions();

 private:
  template <class Item>
  std::vector<Item> read(std::uint64_t offset, std::uint64_t count);
  /// With a NUL after the last.
  std::vector<char> strings_of(std::size_t section);

  std::ifstream file_;
  const std::byte* base_ = nullptr;
  std::vector<Elf64_Shdr> sections_;
  std::vector<char> section_names_;
};

}  // namespace conformance
