// The k×k step of mutual information, entry by entry, in double: it cancels badly near uniform.
//
//   L = Σ P·G,   G = λ(ln m_i + ln m_j) − ln P,   coupling = dL/dJ = (G − L) / ΣJ
#pragma once

#include "common/arguments.h"

namespace fk {

// Keeps a NaN.
FK_INLINE double floored(double value, double floor) { return value < floor ? floor : value; }

// What the floor adds to G in the derivative: a floored logarithm no longer moves with its
// argument.
FK_INLINE double floor_slope(double value, double floor) { return value < floor ? 1.0 : 0.0; }

// 1 / Σ(J + Jᵀ). With no counted row it is 0, and so are P, the loss and the coupling.
FK_INLINE double inverse_mass(double mass) { return mass == 0 ? 0.0 : 1 / mass; }

}  // namespace fk
