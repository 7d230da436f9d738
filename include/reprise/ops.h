#pragma once

// Typed ops. Each runs at once on its operands' device or, while this thread records, becomes a
// node of the step. Meanings and defaults follow PyTorch's. Bad operands throw `InvalidArgument`
// before anything runs. Operands may have any strides, and may be empty.

// IWYU pragma: begin_exports
#include "reprise/ops/attention.h"
#include "reprise/ops/convolution.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/factories.h"
#include "reprise/ops/indexing.h"
#include "reprise/ops/losses.h"
#include "reprise/ops/matmul.h"
#include "reprise/ops/norms.h"
#include "reprise/ops/reductions.h"
#include "reprise/ops/resampling.h"
#include "reprise/ops/views.h"
// IWYU pragma: end_exports
