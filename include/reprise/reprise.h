#pragma once

// All of Reprise, except the opt-in `reprise/cuda.h`.

// IWYU pragma: begin_exports
#include "reprise/autocast.h"
#include "reprise/checkpoint.h"
#include "reprise/communicator.h"
#include "reprise/custom_op.h"
#include "reprise/device.h"
#include "reprise/dlpack.h"
#include "reprise/error.h"
#include "reprise/gradients.h"
#include "reprise/idx.h"
#include "reprise/input_queue.h"
#include "reprise/layers.h"
#include "reprise/ops.h"
#include "reprise/optimizers.h"
#include "reprise/passes.h"
#include "reprise/profile.h"
#include "reprise/profiler.h"
#include "reprise/random.h"
#include "reprise/readback.h"
#include "reprise/retain.h"
#include "reprise/stages.h"
// IWYU pragma: end_exports
