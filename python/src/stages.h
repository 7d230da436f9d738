#pragma once

#include "reprise/stages.h"

namespace reprise::python {

struct PythonStage {
  Device device;
  Stage stage;
};

}  // namespace reprise::python
