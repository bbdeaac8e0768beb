#include "cpu/levels.h"

#include <atomic>
#include <stdexcept>

namespace fk::cpu {

#define FK_DECLARE(level)       \
  namespace level {             \
  extern const Kernels kernels; \
  }
FK_DECLARE(avx512)
FK_DECLARE(avx2)
FK_DECLARE(portable)
FK_DECLARE(portable16)

namespace {

struct Level {
  std::string name;
  const Kernels* kernels;
};

std::vector<Level> detect() {
  std::vector<Level> found;
#ifdef FK_X86
  __builtin_cpu_init();
  // Every processor with AVX2 and FMA also has F16C.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
      found.push_back({"avx512", &avx512::kernels});
    }
    found.push_back({"avx2", &avx2::kernels});
  }
#endif
  found.push_back({"portable", &portable::kernels});
#ifdef FK_CHECKED
  found.push_back({"portable16", &portable16::kernels});
#endif
  return found;
}

const std::vector<Level> available = detect();
std::atomic<const Level*> forced{nullptr};

// Skylake and Cascade Lake, the processors with AVX-512 but no VBMI, lower their clock after
// 512-bit arithmetic. Around a small input that costs the Python code more than the kernel gains.
constexpr int64_t kWorthALowerClock = 16384;

const Level& best_for_small_inputs() {
#ifdef FK_X86
  if (available[0].name == "avx512" && !__builtin_cpu_supports("avx512vbmi")) return available[1];
#endif
  return available[0];
}

const Level& for_small_inputs = best_for_small_inputs();

}  // namespace

std::vector<std::string> levels() {
  std::vector<std::string> names;
  for (const Level& each : available) names.push_back(each.name);
  return names;
}

std::string level() {
  const Level* only = forced;
  return (only ? *only : available[0]).name;
}

std::string set_level(const std::string& name) {
  const std::string before = forced ? level() : "auto";
  if (name == "auto") {
    forced = nullptr;
    return before;
  }
  std::string names;
  for (const Level& each : available) {
    if (each.name == name) {
      forced = &each;
      return before;
    }
    names += (names.empty() ? "" : ", ") + each.name;
  }
  throw std::invalid_argument("'" + name + "' is not an instruction set here; use " + names);
}

const Kernels& kernels(int64_t elements) {
  if (const Level* only = forced) return *only->kernels;
  return *(elements < kWorthALowerClock ? for_small_inputs : available[0]).kernels;
}

}  // namespace fk::cpu
