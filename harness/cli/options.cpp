#include "harness/cli/options.hpp"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <charconv>

#include "device/interpreted/library.hpp"
#include "device/runtime/backends.hpp"
#include "harness/case/explore.hpp"
#include "harness/support/names.hpp"
#include "harness/support/usage_error.hpp"
#include "harness/workers/sharding.hpp"
#include "reference/numbers/number_format.hpp"
#include "reports/text.hpp"

namespace conformance {
namespace {

constexpr std::array left_out_for_kernels{"rejection", "pedantic"};

/// Its values are taken as they are: CLI11 would split one in brackets, which a glob or JSON may be.
CLI::Option* add_repeatable(CLI::App& app, const char* name, std::vector<std::string>& values,
                            const char* type, const char* help) {
  return app
      .add_option_function<std::string>(
          name, [&values](const std::string& value) { values.push_back(value); }, help)
      ->type_name(type)
      ->trigger_on_parse();
}

void add_filters(CLI::App& app, Selection& selection) {
  const auto repeatable = [&](const char* name, std::vector<std::string>& values, const char* type,
                              const char* help) {
    add_repeatable(app, name, values, type, help)->group("Selection (each can be repeated)");
  };
  repeatable("--case", selection.patterns, "GLOB", "Cases by id, id prefix or glob");
  repeatable("--exclude", selection.excluded_patterns, "GLOB", "Leave these cases out");
  repeatable("--tag", selection.tags, "TAG", "Only cases with one of these tags");
  repeatable("--skip-tag", selection.skipped_tags, "TAG", "Leave out cases with this tag");
}

void add_grade(const std::string& text, GradeChoice& choice) {
  const std::size_t equals = text.rfind('=');
  const std::string name = text.substr(equals + 1);
  const std::optional<Grade> grade = grade_named(name);
  if (!grade)
    throw CLI::ValidationError("--precision",
                               unknown_name("grade", name, {grade_names.begin(), grade_names.end()}));
  if (equals == std::string::npos) {
    choice.for_all = grade;
  } else {
    choice.by_operator[text.substr(0, equals)] = *grade;
  }
}

void add_override(const std::string& text, Overrides& overrides) {
  const std::size_t equals = text.find('=');
  if (equals == 0 || equals == std::string::npos) throw CLI::ValidationError("--let", "must be NAME=VALUE");
  const std::string value = text.substr(equals + 1);
  const bool is_word = !value.empty() && std::isalpha(static_cast<unsigned char>(value[0])) != 0;
  try {
    overrides.insert_or_assign(text.substr(0, equals), is_word ? Json::string(value, 0) : parse_json(value));
  } catch (const InputError& error) {
    throw CLI::ValidationError("--let",
                               fmt::format("{} is neither a word nor JSON: {}", value, error.what()));
  }
}

std::uint64_t parse_seed(const std::string& text) {
  std::uint64_t seed = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seed);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw CLI::ValidationError("--seed", "must be a whole number from 0 to 2^64 - 1");
  }
  return seed;
}

}  // namespace

std::string Options::reproduce_command(const std::vector<const Case*>& items) const {
  std::vector<std::filesystem::path> files;
  std::vector<std::string> selecting;
  std::set<std::string> operators;
  std::int64_t drawn = 0;
  for (const Case* item : items) {
    if (!paths.empty() && std::ranges::count(files, item->file) == 0) files.push_back(item->file);
    selecting.insert(selecting.end(), {"--case", item->id});
    operators.insert(item->op);
    if (explore > 0 && !item->has_tag("made")) drawn = std::max(drawn, explored_number(item->id) + 1);
  }
  if (model) selecting.insert(selecting.end(), {"--from-model", model->string()});
  for (const std::string& size : model_sizes) selecting.insert(selecting.end(), {"--dim", size});
  if (drawn > 0)
    selecting.insert(selecting.end(), {"--explore", std::to_string(drawn * std::ssize(operators))});
  for (const auto& entry : overrides) {
    // A variable that none of these files uses would be an error.
    const auto uses = [&](const Case* item) { return item->overridden.contains(entry.first); };
    if (paths.empty() || std::ranges::any_of(items, uses))
      selecting.insert(selecting.end(), {"--let", entry.first + "=" + entry.second.dump()});
  }
  if (profile == Profile::bare_kernel) {
    for (const char* tag : left_out_for_kernels) {
      if (items.back()->has_tag(tag)) selecting.insert(selecting.end(), {"--tag", tag});
    }
  }
  if (items.size() > 1) selecting.insert(selecting.end(), {"--jobs", "1"});
  if (items.size() > 1 && fail_fast) selecting.emplace_back("--fail-fast");  // For its order.
  if (const std::string tag = items.back()->size_tag();
      !tag.empty() && std::ranges::all_of(items, [&](const Case* item) { return item->has_tag(tag); })) {
    selecting.insert(selecting.end(), {"--tag", tag});
  }
  return command_for(files, selecting);
}

std::string Options::command_for(const std::vector<std::filesystem::path>& files,
                                 const std::vector<std::string>& selecting) const {
  std::vector<std::string> words{program};
  for (const auto& file : files)
    words.push_back((file.string().starts_with('-') ? "./" : "") + file.string());
  std::ranges::copy(selecting, std::back_inserter(words));
  std::ranges::copy(check_flags(), std::back_inserter(words));
  if (timeout != default_timeout) words.insert(words.end(), {"--timeout", number_text(timeout)});
  if (compile_timeout) words.insert(words.end(), {"--compile-timeout", number_text(*compile_timeout)});
  if (sanitize) words.emplace_back("--sanitize");
  if (fail_on_weak) words.emplace_back("--fail-on-weak");
  return shell_command(words);
}

Options parse_options(int argc, char** argv) {
  Options options;
  options.program = argv[0];
  CLI::App app("Checks GPU kernels against float64 references with proven error bounds.", "conformance-run");
  app.footer("Exit code: 0 all conformed, 1 a case failed, 2 the run could not be done.");
  app.set_version_flag("--version", CONFORMANCE_VERSION);
  const auto add_path = [&](const char* name, std::optional<std::filesystem::path>& path, const char* help) {
    return app
        .add_option_function<std::string>(
            name, [&path](const std::string& value) { path = value; }, help)
        ->type_name("FILE");
  };

  std::vector<std::string> paths;
  // Read last, so that the reports' paths are known by the time of an error.
  std::vector<std::string> grades;
  std::vector<std::string> overrides;
  CLI::Option* path_option =
      app.add_option("PATH", paths, "Case files or folders (default: the bundled suite)");
  add_filters(app, options.selection);
  app.add_flag("--list", options.list, "Print the selected ids, one a line");
  std::vector<std::string> backends = backend_names();
  backends.insert(backends.begin(), "auto");
  app.add_option("--backend", options.backend, "auto takes a GPU if there is one")
      ->check(CLI::IsMember(backends))
      ->capture_default_str();
  app.add_option("--arch", options.architecture,
                 "The GPU that the backend ptx poses as, which this chooses (default: that of the code)")
      ->check(CLI::IsMember(architecture_names()));
  app.add_option("--impl", options.impl,
                 "The implementation to test. The libraries are onnxruntime, fla-core, liger-kernel, "
                 "pytorch, pytorch-compiled, and for attention pytorch-flash, -cudnn, -efficient and -math")
      ->type_name("builtin|tensor_core|FILE.so|FILE.py|LIBRARY")
      ->capture_default_str();
  add_repeatable(app, "--reference", options.references, "FILE.so|FILE.py",
                 "Operators defined outside the project (can be repeated)");
  add_repeatable(
      app, "--precision", grades, "[OP=]GRADE",
      "strict, standard (default), storage or tensor_core, for all operators or for one (can be repeated)");
  app.add_option_function<std::string>(
         "--profile",
         [&](const std::string& name) {
           options.profile = name == "kernel" ? Profile::bare_kernel : Profile::whole_operator;
         },
         "kernel tests one that validates nothing and serves part of the contract (default: operator)")
      ->check(CLI::IsMember({"operator", "kernel"}));
  app.add_flag("--nondeterministic", options.nondeterministic,
               "Let runs differ within their bounds, as those of a kernel that adds with atomics do");
  CLI::Option* let =
      add_repeatable(app, "--let", overrides, "NAME=VALUE",
                     "Gives a variable of the case files this value, such as a size (can be repeated)");
  app.add_option_function<std::string>(
         "--seed", [&](const std::string& text) { options.seed = parse_seed(text); },
         "Changes every random fill (default: 0)")
      ->type_name("N");
  app.add_option("--jobs", options.jobs,
                 "Worker processes (default: up to five per GPU, or else one per core)")
      ->check(CLI::Range(1, 1024));
  app.add_option("--timeout", options.timeout, "Seconds that one call of the implementation may take")
      ->check(CLI::Range(0.001, 1e6))
      ->capture_default_str();
  app.add_option_function<double>(
         "--compile-timeout", [&](double seconds) { options.compile_timeout = seconds; },
         "The same for a Python operator's first call (default: ten times --timeout)")
      ->check(CLI::Range(0.001, 1e6));
  add_path("--known-failures", options.known_failures, "Cases that are expected to fail, with reasons");
  CLI::Option* json = add_path("--json", options.json, "Write a JSON report");
  CLI::Option* html = add_path("--html", options.html, "Write an HTML report");
  CLI::Option* junit = add_path("--junit", options.junit, "Write a JUnit XML report");
  CLI::Option* markdown = add_path("--markdown", options.markdown, "Write a short Markdown report");
  app.add_option_function<std::string>(
         "--shard", [&](const std::string& text) { options.shard = parse_shard(text); },
         "Run part I (from 0) of N; auto takes them from a Slurm array or a Kubernetes indexed job")
      ->type_name("I/N|auto|auto/N");
  CLI::Option* sanitize =
      app.add_flag("--sanitize", options.sanitize, "Rerun the selection under compute-sanitizer");
  app.add_flag("--fail-on-weak", options.fail_on_weak, "Fail a case whose pass would say little");
  app.add_flag("--fail-fast", options.fail_fast, "Run the smallest cases first, and stop at a failure");
  CLI::Option* explore =
      app.add_option("--explore", options.explore, "Run N random cases in place of case files")
          ->type_name("N")
          ->check(CLI::Range(1, 1'000'000))
          ->excludes(path_option);
  CLI::Option* model =
      add_path("--from-model", options.model, "Make the cases from the nodes of an ONNX model")
          ->excludes(path_option, explore, let);
  app.add_option("--dim", options.model_sizes, "Gives a size that the model leaves open (can be repeated)")
      ->type_name("NAME=SIZE")
      ->allow_extra_args(false)
      ->check([](const std::string& text) {
        const std::string size = text.substr(text.rfind('=') + 1);
        const bool is_number =
            !size.empty() && size.size() < 10 && size.find_first_not_of("0123456789") == std::string::npos;
        return is_number && size != text ? "" : "must be NAME=SIZE";
      })
      ->needs(model);
  add_path("--save-cases", options.saved_cases, "Keep the model's cases in this new folder")
      ->type_name("DIR")
      ->needs(model);
  CLI::Option* shrink = app.add_flag("--shrink", options.shrink, "Reduce failures to small case files");
  app.add_option("--shrink-dir", options.shrink_folder, "Where those go (default: shrunk)")
      ->type_name("DIR")
      ->needs(shrink);
  app.add_flag("-v,--verbose", options.verbose, "Print every case and check");
  app.add_flag("--bench", options.bench, "Time kernels on a GPU (default PATH: the bundled benchmarks)")
      ->excludes(json, html, junit, markdown, sanitize, explore, shrink);
  app.add_option("--worker-threads", options.worker.threads)->group("");
  app.add_option("--worker-gpu", options.worker.gpu)->group("");
  app.add_option("--worker-pipes", options.worker.pipes)->expected(2)->group("");
  add_path("--sanitizer-batch", options.sanitizer_batch, "")->group("");

  const auto early_exit = [&](int code) {
    EarlyExit early{code, {}};
    for (const CLI::Option* report : {json, html, junit, markdown}) {
      std::ranges::copy(report->results(), std::back_inserter(early.report_paths));
    }
    return early;
  };
  try {
    app.parse(argc, argv);
    for (const std::string& text : grades) add_grade(text, options.grades);
    for (const std::string& text : overrides) add_override(text, options.overrides);
    if (std::isnan(options.timeout + options.compile_timeout.value_or(0))) {
      throw CLI::ValidationError("--timeout", "must be a number");
    }
    if (!options.architecture.empty() && options.backend == "auto") options.backend = "ptx";
    if (!options.architecture.empty() && options.backend != "ptx")
      throw CLI::ValidationError("--arch", "is only for the backend ptx");
  } catch (const CLI::ParseError& error) {
    throw early_exit(app.exit(error) == 0 ? 0 : 2);
  } catch (const UsageError& error) {
    std::fprintf(stderr, "conformance-run: %s\n", printable(error.what()).c_str());
    throw early_exit(2);
  }
  choose_architecture(options.architecture);
  options.paths.assign(paths.begin(), paths.end());
  for (const char* tag : left_out_for_kernels) {
    if (options.profile == Profile::bare_kernel && std::ranges::count(options.selection.tags, tag) == 0)
      options.selection.skipped_tags.emplace_back(tag);
  }
  return options;
}

}  // namespace conformance
