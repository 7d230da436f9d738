#include "arguments.h"

#include "examples/command_line/validators.h"

namespace gpt {

std::variant<Arguments, int> parse_arguments(int argc, const char* const* argv) {
  using command_line::decimal_from;
  Arguments arguments;
  CLI::App app("Trains a small GPT on the bytes of a file, and prints a sample of what it learned.",
               "train-gpt");
  app.option_defaults()->always_capture_default()->take_last();
  app.add_option("--text", arguments.text, "Any file of two bytes or more")->required();
  app.add_option("--steps", arguments.steps, "Updates of the weights")->transform(decimal_from(1));
  app.add_option("--device", arguments.device, "auto, cpu, cuda or cuda:N");
  app.add_option("--sample", arguments.sample_bytes, "Bytes to sample")->transform(decimal_from(0));
  app.add_option("--seed", arguments.seed, "Sets the first weights, the batches and the sample")
      ->transform(decimal_from<std::uint64_t>(0));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return arguments;
}

}  // namespace gpt
