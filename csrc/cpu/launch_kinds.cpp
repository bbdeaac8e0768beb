// Hands each kind of loss to its launchers.
#include "cpu/launch.h"
#include "cpu/values.h"

namespace fk::cpu {

bool Backend::forward(int threads, const Inputs& in, const Forward& call) {
  for (const View* view : {&in.anchor, &in.positive, &in.negative}) {
    if (in.from_logits && !is_upsampled(in.kind) && may_be_probabilities(in, *view)) return false;
  }
  if (is_temporal(in.kind)) return temporal::forward(threads, in, call);
  if (is_divergence(in.kind)) return divergence::forward(threads, in, call);
  if (in.kind == Kind::top_class) {
    top_classes(threads, in, {const_cast<int64_t*>(in.labels), call.sums.rows});
  } else if (call.gradients.any()) {
    pair::forward_with_gradients(threads, in, call);
  } else {
    pair::sums(threads, in, call.sums);
    finish(threads, call.finish);
  }
  return true;
}

void Backend::sums(int threads, const Inputs& in, const Sums& out) {
  if (is_divergence(in.kind)) return divergence::sums(threads, in, out);
  (is_temporal(in.kind) ? temporal::sums : pair::sums)(threads, in, out);
}

void Backend::backward(int threads, const Inputs& in, const Backward& call) {
  if (is_divergence(in.kind)) return divergence::backward(threads, in, call);
  (is_temporal(in.kind) ? temporal::backward : pair::backward)(threads, in, call);
}

}  // namespace fk::cpu
