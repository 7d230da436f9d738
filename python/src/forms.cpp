#include "forms.h"

#include <algorithm>
#include <utility>

#include "reprise/error.h"

namespace reprise::python {
namespace {

// A list may hold itself.
constexpr int kMostLevels = 32;

/// Takes values apart. `rule` begins its errors.
struct Flattener {
  const char* rule;
  nb::list tensors;

  [[noreturn]] void reject(const std::string& found) const {
    throw nb::type_error((std::string(rule) + ", not " + found).c_str());
  }

  Form form_of(nb::handle value, int level = 0) {
    if (level > kMostLevels) reject("containers " + std::to_string(level) + " levels deep");
    if (value.is_none()) return {};
    if (nb::isinstance<Tensor>(value)) {
      tensors.append(value);
      return {.kind = Form::Kind::tensor};
    }
    if (nb::isinstance<nb::dict>(value)) {
      Form form{.kind = Form::Kind::dictionary};
      // A subclass may have an order of its own.
      for (const nb::handle key : value) {
        if (!nb::isinstance<nb::str>(key)) {
          reject(std::string("a key of type ") + nb::inst_name(key).c_str());
        }
        form.items.push_back(form_of(nb::object(value[key]), level + 1));
        form.items.back().key = nb::cast<std::string>(key);
      }
      return form;
    }
    const bool is_list = nb::isinstance<nb::list>(value);
    if (!is_list && !nb::isinstance<nb::tuple>(value)) reject(nb::inst_name(value).c_str());
    Form form{.kind = is_list ? Form::Kind::list : Form::Kind::tuple};
    for (const nb::handle item : value) form.items.push_back(form_of(item, level + 1));
    if (!is_list && nb::hasattr(value, "_make")) {
      form.named_type = share(value.type());
      const nb::tuple fields(value.attr("_fields"));
      for (std::size_t i = 0; Form& item : form.items) {
        item.key = nb::cast<std::string>(fields[i++]);
      }
    }
    return form;
  }
};

// A value of `form`, with what `next_tensor` gives in the place of each tensor.
template <class Next>
nb::object build(const Form& form, const Next& next_tensor) {
  if (form.kind == Form::Kind::none) return nb::none();
  if (form.kind == Form::Kind::tensor) return next_tensor();
  if (form.kind == Form::Kind::dictionary) {
    nb::dict entries;
    for (const Form& item : form.items) entries[nb::cast(item.key)] = build(item, next_tensor);
    return entries;
  }
  nb::list items;
  for (const Form& item : form.items) items.append(build(item, next_tensor));
  if (form.named_type) return invoke(nb::getattr(*form.named_type, "_make"), nb::make_tuple(items));
  return form.kind == Form::Kind::list ? nb::object(items) : nb::tuple(items);
}

nb::object filled(const Form& form, std::vector<Tensor> tensors) {
  auto next = tensors.begin();
  return build(form, [&] { return nb::cast(std::move(*next++)); });
}

std::string text_of(const Form& form) {
  return nb::repr(build(form, [] { return nb::str("tensor"); })).c_str();
}

// No mistake can come from taking one such form for another.
bool is_flat(const Form& form) {
  return form.kind != Form::Kind::dictionary && !form.named_type &&
         std::ranges::all_of(form.items,
                             [](const Form& item) { return item.kind == Form::Kind::tensor; });
}

}  // namespace

ProgramForms::Inputs ProgramForms::take_arguments(nb::handle arguments) {
  if (nb::isinstance<Tensor>(arguments)) {
    throw nb::type_error("a program's inputs are a list of its arguments, not a tensor");
  }
  Flattener flattener{
      "a program's inputs must be tensors, from Device.tensor or from_dlpack, or tuples, lists or "
      "dictionaries of them with strings as keys"};
  Form form = flattener.form_of(nb::tuple(arguments));
  std::weak_ptr<const Form>& entry = arguments_[flattener.tensors.size()];
  std::shared_ptr<const Form> known = entry.lock();
  if (!known) {
    entry = known = std::make_shared<const Form>(std::move(form));
  } else if (*known != form) {
    throw InvalidArgument(
        "the program was recorded for the arguments " + text_of(*known) + ", but these are " +
        text_of(form) +
        ": pass the same containers, with their keys in the same order, or record another program");
  }
  return {std::move(known), flattener.tensors, nb::cast<std::vector<Tensor>>(flattener.tensors)};
}

nb::tuple ProgramForms::arguments_of(std::span<const Tensor> inputs) const {
  return nb::tuple(filled(*arguments_.at(inputs.size()).lock(), {inputs.begin(), inputs.end()}));
}

std::vector<Tensor> ProgramForms::take_result(nb::handle result, std::size_t input_count) {
  Flattener flattener{
      "a program's body must return tensors, or tuples, lists or dictionaries of them with strings "
      "as keys"};
  const Form form = flattener.form_of(result);
  Form& known = results_.try_emplace(flattener.tensors.size(), form).first->second;
  if (known != form && !(is_flat(known) && is_flat(form))) {
    throw InvalidState("the program's body has returned " + text_of(known) + " and now returns " +
                       text_of(form) +
                       ", which its replays could not tell apart: record a program for each");
  }
  known = form;
  recorded_.insert(arguments_.at(input_count).lock());
  return nb::cast<std::vector<Tensor>>(flattener.tensors);
}

nb::object ProgramForms::result_of(std::vector<Tensor> results) const {
  // A copy, since making objects may run the garbage collector, and so another thread.
  const Form form = results_.at(results.size());
  return filled(form, std::move(results));
}

}  // namespace reprise::python
