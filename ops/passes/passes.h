#pragma once

// The patterns on a value graph that know concrete ops. Each looks at one op, and if it finds its
// pattern there, puts a replacement in. passes.cpp says which pass tries which.

#include "compile/rewriting.h"
#include "graph/ir/value_graph.h"

namespace reprise::ops {

using runtime::Rewriting;

using Pattern = void(ir::Graph& graph, ir::OpId at, const Rewriting& rewriting);

/// Matmuls and a softmax become attention, with their gradients.
Pattern raise_attention;
/// Attention takes the keys and values from before they were repeated for each head.
Pattern share_key_heads;
/// A cross-entropy and its gradient skip the casts and slices around them.
Pattern take_logits_directly;
/// The gradient of a cross-entropy computes the loss too.
Pattern compute_loss_with_gradient;
/// Large logits, their loss and the gradients of their matmul are made in chunks of rows.
Pattern chunk_loss;
/// Matmuls of one input become one, and so do their gradients.
Pattern merge_sibling_matmuls;
/// A matmul applies the relu after it.
Pattern fuse_relu;
/// A matmul writes float32 itself where that leaves the step, as a weight's gradient may.
Pattern fuse_widening;
/// A large matmul gets operands whose rows are aligned.
Pattern pad_matmul;
/// A convolution leaves out the taps of its filter that meet only padding.
Pattern trim_filter;
/// A large convolution of under 8 channels, or its filter's gradient, runs on patches of the image.
Pattern unfold_thin_image;
/// A join or a nearest resize of widened values moves the narrow ones.
Pattern widen_after_moving;
/// An elementwise op loads a widened value from the narrow one.
Pattern widen_when_loading;
/// A batch norm takes the statistics that an earlier one has of its input.
Pattern share_batch_statistics;
/// A max pooling numbers the winners for a later one of its input.
Pattern share_max_pooling;
/// The elementwise users of a join move before it.
Pattern sink_join;

// These passes keep state from one op to the next.

/// Attention drops a mask that is constant and causal, and skips the future of one that implies it.
void simplify_masks(ir::Graph& graph, const Rewriting& rewriting);
void merge_products(ir::Graph& graph, const Rewriting& rewriting);
/// Skinny matmuls with one right operand become one, if none waits for another.
void stack_rows(ir::Graph& graph, const Rewriting& rewriting);
/// The users of a copy read its source, where they can do so as fast.
void forward_copies(ir::Graph& graph, const Rewriting& rewriting);
/// Replaces each composite by the ops that compute it.
void expand_composites(ir::Graph& graph, const Rewriting& rewriting);

}  // namespace reprise::ops
