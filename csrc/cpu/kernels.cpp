// Compiled once per instruction set, with FK_LEVEL naming it and FK_LANES giving its width.
#include "cpu/kernels.h"

#include "cpu/conv_pool_relu.h"
#include "cpu/divergence.h"
#include "cpu/ema.h"
#include "cpu/mutual_information.h"
#include "cpu/pair_gradients.h"
#include "cpu/pair_sums.h"
#include "cpu/shifts.h"
#include "cpu/spectra.h"
#include "cpu/temporal_ensembling.h"
#include "cpu/upsampling.h"
#include "cpu/window.h"

namespace fk::cpu::FK_LEVEL {

extern const Kernels kernels = {scratch_bytes,
                                pair_sums,
                                add_parts,
                                symmetrise,
                                row_information,
                                couple,
                                pair_gradients,
                                temporal_sums,
                                ensemble_update,
                                temporal_gradient,
                                labelled_weight,
                                divergence_rows,
                                label_weight,
                                cross_entropy_rows,
                                top_classes,
                                Upsampler::scratch_bytes,
                                upsampled_cross_entropy,
                                upsampled_top_classes,
                                write_probabilities,
                                WindowSums::scratch_bytes,
                                sum_windows,
                                multiply_spectra,
                                add_shifted_joints,
                                pull_shifted,
                                ema,
                                conv_pool_relu_scratch_bytes,
                                conv_pool_relu_forward,
                                conv_pool_relu_backward};

}  // namespace fk::cpu::FK_LEVEL
