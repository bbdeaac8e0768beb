// The choice of instruction set, made at run time so that one wheel serves every processor.
#pragma once

#include <string>
#include <vector>

#include "cpu/kernels.h"

namespace fk::cpu {

// The levels that this processor runs, best first.
std::vector<std::string> levels();

std::string level();

// Forces one of levels() on inputs of every size, until "auto". Returns the setting before.
std::string set_level(const std::string& name);

// The kernels for an input of so many elements.
const Kernels& kernels(int64_t elements = INT64_MAX);

}  // namespace fk::cpu
