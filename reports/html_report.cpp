// One offline page: the JSON report, and a script that draws it with text nodes only.
#include "html_assets.hpp"
#include "reports/json_report.hpp"
#include "reports/printer.hpp"

namespace conformance {

std::string to_html(const Report& report) {
  std::string data;
  // `<` occurs only inside JSON strings, where its escape means the same and cannot end the script element.
  for (const char c : to_json_text(report)) {
    data += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  }
  std::string page = html_assets::page;
  const auto insert = [&](std::string_view marker, std::string_view text) {
    page.replace(page.find(marker), marker.size(), text);
  };
  insert("/*STYLE*/", html_assets::style);
  insert("/*SCRIPT*/", html_assets::script);
  insert("/*DATA*/", data);
  return page;
}

}  // namespace conformance
