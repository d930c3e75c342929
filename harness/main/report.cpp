#include <CLI/CLI.hpp>
#include <cstring>
#include <fstream>

#include "reports/case_text.hpp"
#include "reports/diff.hpp"
#include "reports/json_report.hpp"
#include "reports/merge.hpp"
#include "reports/printer.hpp"
#include "reports/text.hpp"

namespace conformance {
namespace {

struct Arguments {
  std::vector<std::string> inputs;
  std::string out;
  std::string html;
  std::string junit;
  std::string markdown;
  std::string format;
  bool identical = false;
};

Report read_report(const std::string& path) {
  try {
    std::ifstream file(path, std::ios::binary);
    if (!file) throw std::runtime_error(std::strerror(errno));
    return report_from_json(std::string(std::istreambuf_iterator<char>(file), {}));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(path + ": " + error.what());
  }
}

/// Before any input is read, so that no older report outlives an error.
void prepare_output(const Arguments& arguments, const std::string& path) {
  for (const std::string& input : arguments.inputs) {
    if (std::error_code absent; std::filesystem::equivalent(input, path, absent)) {
      throw std::runtime_error("the output would overwrite " + input);
    }
  }
  withdraw_report(path);
}

void write(const char* kind, const std::string& path, const std::string& text) {
  make_file_printer(kind, path, [&](const Report&) { return text; })->end({});
}

int render(const Arguments& arguments, const char* kind, const char* extension,
           std::string (*to_file)(const Report&)) {
  const std::string& input = arguments.inputs.front();
  const std::string beside = std::filesystem::path(input).replace_extension(extension);
  if (arguments.out.empty()) prepare_output(arguments, beside);
  write(kind, arguments.out.empty() ? beside : arguments.out, to_file(read_report(input)));
  return 0;
}

int merge(const Arguments& arguments) {
  std::vector<NamedReport> shards;
  shards.reserve(arguments.inputs.size());
  for (const std::string& input : arguments.inputs) shards.push_back({input, read_report(input)});
  const Report report = merge_shards(std::move(shards));
  if (arguments.out.empty() && arguments.html.empty() && arguments.junit.empty() &&
      arguments.markdown.empty()) {
    std::fputs(to_json_text(report).c_str(), stdout);
    return report.exit_code();
  }
  std::fputs(describe_run(report).c_str(), stdout);
  if (!arguments.out.empty()) write("JSON", arguments.out, to_json_text(report));
  if (!arguments.html.empty()) write("HTML", arguments.html, to_html(report));
  if (!arguments.junit.empty()) write("JUnit", arguments.junit, to_junit(report));
  if (!arguments.markdown.empty()) write("Markdown", arguments.markdown, to_markdown(report));
  return report.exit_code();
}

int diff(const Arguments& arguments) {
  const Report after = read_report(arguments.inputs[1]);
  const Diff found = compare_reports(read_report(arguments.inputs[0]), after, arguments.identical);
  std::string format = arguments.format;
  if (format.empty())
    format = arguments.out.ends_with(".html") ? "html" : arguments.out.ends_with(".md") ? "markdown" : "text";
  const std::string text = format == "html"       ? to_html(after, found)
                           : format == "markdown" ? to_markdown(found)
                                                  : to_text(found);
  if (arguments.out.empty()) {
    std::fputs(text.c_str(), stdout);
  } else {
    write("Diff", arguments.out, text);
  }
  return found.exit_code();
}

int run(int argc, char** argv) {
  CLI::App app("Works on the JSON reports of conformance-run.", "conformance-report");
  app.set_version_flag("--version", CONFORMANCE_VERSION);
  app.require_subcommand(1);
  Arguments arguments;
  const auto command = [&](const char* name, const char* help, int inputs, const char* out_help) {
    CLI::App* added = app.add_subcommand(name, help);
    added->add_option("REPORT", arguments.inputs, "JSON reports")
        ->required()
        ->expected(inputs)
        ->allow_extra_args(inputs < 0);
    added->add_option("-o,--out", arguments.out, out_help)->type_name("FILE");
    return added;
  };
  const CLI::App* html = command("html", "Render a report as one HTML file", 1, "Default: beside the report");
  const CLI::App* junit = command("junit", "Render a report as JUnit XML", 1, "Default: beside the report");
  const CLI::App* markdown = command("markdown", "Render a report's verdict and causes as Markdown", 1,
                                     "Default: beside the report");
  CLI::App* merging =
      command("merge", "Join all the shards of a run, and exit as that run would", -1, "The JSON report");
  merging->add_option("--html", arguments.html, "The HTML report")->type_name("FILE");
  merging->add_option("--junit", arguments.junit, "The JUnit report")->type_name("FILE");
  merging->add_option("--markdown", arguments.markdown, "The Markdown report")->type_name("FILE");
  CLI::App* diffing = command("diff", "Compare a report with a later one, and exit 1 on a regression", 2,
                              "Default: standard output");
  diffing->add_option("--format", arguments.format, "Default: by the extension of --out, or text")
      ->check(CLI::IsMember({"text", "markdown", "html"}));
  diffing->add_flag("--identical", arguments.identical, "List the bit-identical outputs too");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  for (const std::string& path : {arguments.out, arguments.html, arguments.junit, arguments.markdown})
    prepare_output(arguments, path);
  if (html->parsed()) return render(arguments, "HTML", ".html", to_html);
  if (junit->parsed()) return render(arguments, "JUnit", ".xml", to_junit);
  if (markdown->parsed()) return render(arguments, "Markdown", ".md", to_markdown);
  return merging->parsed() ? merge(arguments) : diff(arguments);
}

}  // namespace
}  // namespace conformance

int main(int argc, char** argv) {
  try {
    const int code = conformance::run(argc, argv);
    conformance::finish_standard_output();
    return code;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "conformance-report: %s\n", conformance::printable(error.what()).c_str());
    return 2;
  }
}
