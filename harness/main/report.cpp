#include <CLI/CLI.hpp>
#include <cstring>
#include <fstream>

#include "reports/json_report.hpp"
#include "reports/printer.hpp"
#include "reports/text.hpp"

namespace conformance {
namespace {

Report read_report(const std::string& path) {
  try {
    std::ifstream file(path, std::ios::binary);
    if (!file) throw std::runtime_error(std::strerror(errno));
    return report_from_json(std::string(std::istreambuf_iterator<char>(file), {}));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(path + ": " + error.what());
  }
}

int run(int argc, char** argv) {
  CLI::App app("Works on the JSON reports of conformance-run.", "conformance-report");
  app.set_version_flag("--version", CONFORMANCE_VERSION);
  app.require_subcommand(1);
  std::string input;
  std::string output;
  CLI::App* html = app.add_subcommand("html", "Render a JSON report as one HTML file");
  html->add_option("REPORT", input, "A JSON report")->required();
  html->add_option("-o,--out", output, "Where to write (default: beside the report)")->type_name("FILE");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  if (output.empty()) output = std::filesystem::path(input).replace_extension(".html").string();
  if (std::error_code absent; std::filesystem::equivalent(input, output, absent)) {
    throw std::runtime_error("the page would overwrite " + input);
  }
  make_file_printer("HTML", output, to_html)->end(read_report(input));
  return 0;
}

}  // namespace
}  // namespace conformance

int main(int argc, char** argv) {
  try {
    return conformance::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "conformance-report: %s\n", conformance::printable(error.what()).c_str());
    return 2;
  }
}
