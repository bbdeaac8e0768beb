// The choice of instruction set, made at run time so that one wheel serves every processor.
#pragma once

#include <string>
#include <vector>

#include "cpu/kernels.h"

namespace fk::cpu {

// The levels that this processor runs, best first.
std::vector<std::string> levels();

std::string level();

// Throws if `name` is not among levels().
void set_level(const std::string& name);

const Kernels& kernels();

}  // namespace fk::cpu
