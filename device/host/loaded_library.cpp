#include "device/host/loaded_library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <stdexcept>

namespace conformance {

template <class Item>
std::vector<Item> LoadedLibrary::read(std::uint64_t offset, std::uint64_t count) {
  std::vector<Item> items(count);
  file_.seekg(static_cast<std::streamoff>(offset));
  if (!file_.read(reinterpret_cast<char*>(items.data()), static_cast<std::streamsize>(count * sizeof(Item))))
    throw std::runtime_error("the plugin's file cannot be read");
  return items;
}

std::vector<char> LoadedLibrary::strings_of(std::size_t section) {
  std::vector<char> strings = read<char>(sections_.at(section).sh_offset, sections_.at(section).sh_size);
  strings.push_back(0);
  return strings;
}

LoadedLibrary::LoadedLibrary(const std::string& path) : file_(path, std::ios::binary) {
  void* library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_NOLOAD);
  link_map* map = nullptr;
  if (library == nullptr || dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0)
    throw std::runtime_error("the plugin is not loaded");
  base_ = reinterpret_cast<const std::byte*>(map->l_addr);
  const Elf64_Ehdr header = read<Elf64_Ehdr>(0, 1).front();
  sections_ = read<Elf64_Shdr>(header.e_shoff, header.e_shnum);
  if (!sections_.empty()) section_names_ = strings_of(header.e_shstrndx);
}

std::span<const std::byte> LoadedLibrary::section(std::string_view name) {
  for (const Elf64_Shdr& own : sections_) {
    if (&section_names_.at(own.sh_name) == name) return {base_ + own.sh_addr, own.sh_size};
  }
  return {};
}

std::map<const std::byte*, std::string> LoadedLibrary::functions() {
  std::map<const std::byte*, std::string> found;
  for (const Elf64_Shdr& table : sections_) {
    if (table.sh_type != SHT_SYMTAB) continue;
    const std::vector<char> names = strings_of(table.sh_link);
    for (const Elf64_Sym& symbol : read<Elf64_Sym>(table.sh_offset, table.sh_size / sizeof(Elf64_Sym))) {
      const std::string name = &names.at(symbol.st_name);
      // A dot marks a part or an alias that the compiler has made.
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_size > 0 &&
          name.find('.') == std::string::npos)
        found.emplace(base_ + symbol.st_value, name);
    }
  }
  return found;
}

}  // namespace conformance
