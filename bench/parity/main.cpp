// Reprise's side of scripts/parity. It talks with the Python side through the safetensors files of
// one folder.

#include <CLI/CLI.hpp>

#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include "models/gpt.h"
#include "models/resnet.h"
#include "models/workloads.h"
#include "reprise/reprise.h"

namespace parity {
namespace {

using reprise::Device;
using reprise::DType;
using reprise::Module;
using reprise::NamedTensors;
using reprise::Tensor;
using Path = std::filesystem::path;

// Images have their channels last in memory, as they do in the benchmark.
Tensor channels_last(const Tensor& inputs) {
  return inputs.shape().rank() == 4 ? to_channels_last(inputs) : inputs;
}

// Each gradient under every name that its parameter has.
NamedTensors name_gradients(const Module& module, const std::vector<Tensor>& parameters,
                            const std::vector<Tensor>& gradients) {
  NamedTensors named;
  for (const auto& [name, tensor] : module.tensors()) {
    for (std::size_t index = 0; index < parameters.size(); ++index) {
      if (parameters[index].data() == tensor.data()) named.emplace(name, gradients[index]);
    }
  }
  return named;
}

// Reads the weights from "start" and a row of inputs and labels for each step from "batches".
// Writes the first step's "gradients", the weights after the "first" and "last" steps, and
// "losses".
void train(const Device& device, const std::string& workload, const Path& folder, double rate,
           DType precision) {
  const Module module(device);
  models::Workload work = models::workloads().at(workload)(module);
  work.optimizer.set_rate(rate);
  load_checkpoint(folder / "start.safetensors", module.tensors(), {.allow_extra = false});
  const NamedTensors batches = read_checkpoint(folder / "batches.safetensors", device);
  const std::vector<Tensor> all_inputs = unbind(batches.at("inputs"));
  const std::vector<Tensor> all_labels = unbind(batches.at("labels"));

  reprise::Program step = device.record(
      [&work](const Tensor& inputs, const Tensor& labels) {
        const Tensor loss = cross_entropy(work.model(inputs), labels);
        std::vector<Tensor> results = gradients(loss, work.optimizer.parameters());
        work.optimizer.step(results);
        results.push_back(loss);
        return results;
      },
      {.autocast = precision});

  std::vector<Tensor> losses;
  for (std::size_t index = 0; index < all_inputs.size(); ++index) {
    const std::vector<Tensor> results =
        step.run({channels_last(all_inputs[index]), all_labels.at(index)});
    losses.push_back(device.tensor(results.back().to_vector(), {1}));
    if (index > 0) continue;
    save_checkpoint(folder / "gradients.safetensors",
                    name_gradients(module, work.optimizer.parameters(), results));
    save_checkpoint(folder / "first.safetensors", module.tensors());
  }
  save_checkpoint(folder / "last.safetensors", module.tensors());
  reprise::save_checkpoint(folder / "losses.safetensors", {{"losses", concat(losses)}});
}

// The tensors of a `Gpt` under the names of OpenAI's checkpoint, whose matrices are [inputs,
// outputs]. Loading into the transposed views turns them around.
NamedTensors as_published(const Module& gpt, int depth) {
  NamedTensors published;
  const auto add = [&published](const Module& layer, const std::string& prefix, bool transposed) {
    for (const auto& [name, tensor] : layer.tensors()) {
      published.emplace(prefix + name, transposed && name == "weight" ? transpose(tensor) : tensor);
    }
  };
  add(gpt.child("tokens"), "wte.", false);
  add(gpt.child("places"), "wpe.", false);
  add(gpt.child("norm"), "ln_f.", false);
  for (int index = 0; index < depth; ++index) {
    const Module block = gpt.child("blocks").child(std::to_string(index));
    const std::string prefix = "h." + std::to_string(index);
    add(block.child("norm1"), prefix + ".ln_1.", false);
    add(block.child("qkv"), prefix + ".attn.c_attn.", true);
    add(block.child("out"), prefix + ".attn.c_proj.", true);
    add(block.child("norm2"), prefix + ".ln_2.", false);
    add(block.child("up"), prefix + ".mlp.c_fc.", true);
    add(block.child("down"), prefix + ".mlp.c_proj.", true);
  }
  return published;
}

Tensor gpt2_logits(const Path& weights, const Tensor& ids) {
  constexpr models::GptSizes kSizes{
      .vocabulary = 50257, .length = 1024, .width = 768, .heads = 12, .depth = 12};
  const Module module(ids.device());
  const models::Gpt model(module, kSizes);
  load_checkpoint(weights, as_published(module, kSizes.depth));
  return model(ids);
}

Tensor resnet18_logits(const Path& weights, const Tensor& images) {
  const Module module(images.device());
  const models::ResNet model(module, models::resnet18(1000));
  load_checkpoint(weights, module.tensors());
  return model(images, reprise::Mode::evaluation);
}

// Reads "inputs" and writes "logits".
void infer(const Device& device, const std::string& model, const Path& weights,
           const Path& folder) {
  const Tensor inputs = read_checkpoint(folder / "inputs.safetensors", device).at("inputs");
  const Tensor logits =
      model == "gpt2" ? gpt2_logits(weights, inputs) : resnet18_logits(weights, inputs);
  reprise::save_checkpoint(folder / "logits.safetensors", {{"logits", logits}});
}

}  // namespace
}  // namespace parity

int main(int argc, char** argv) try {
  std::string device_name = "cpu";
  std::string model;
  std::string weights;
  std::string folder;
  double rate = 0;
  bool bfloat16 = false;
  CLI::App app("Computes what scripts/parity compares with PyTorch.", "reprise-parity");
  app.require_subcommand(1);
  app.add_option("--device", device_name, "auto, cpu, cuda or cuda:N")->capture_default_str();
  CLI::App& train = *app.add_subcommand("train", "Train a workload from given weights and batches");
  train.add_option("workload", model)->required()->check(CLI::IsMember(models::workloads()));
  train.add_option("--rate", rate, "The learning rate")->required();
  train.add_flag("--bfloat16", bfloat16, "Train under bfloat16 autocast");
  CLI::App& infer = *app.add_subcommand("infer", "Compute the logits of a published model");
  infer.add_option("model", model)->required()->check(CLI::IsMember({"gpt2", "resnet18"}));
  infer.add_option("weights", weights, "Its model.safetensors")->required();
  for (CLI::App* command : {&train, &infer}) {
    command->add_option("folder", folder, "Where the other files are read and written")->required();
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  const reprise::Device device = reprise::Device::open(device_name);
  if (train.parsed()) {
    parity::train(device, model, folder, rate,
                  bfloat16 ? reprise::DType::bfloat16 : reprise::DType::float32);
  } else {
    parity::infer(device, model, weights, folder);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "reprise-parity: " << error.what() << '\n';
  return 1;
}
