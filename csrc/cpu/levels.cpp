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
std::atomic<const Level*> chosen{&available.front()};

}  // namespace

std::vector<std::string> levels() {
  std::vector<std::string> names;
  for (const Level& each : available) names.push_back(each.name);
  return names;
}

std::string level() { return chosen.load()->name; }

void set_level(const std::string& name) {
  std::string names;
  for (const Level& each : available) {
    if (each.name == name) {
      chosen = &each;
      return;
    }
    names += (names.empty() ? "" : ", ") + each.name;
  }
  throw std::invalid_argument("'" + name + "' is not an instruction set here; use " + names);
}

const Kernels& kernels() { return *chosen.load()->kernels; }

}  // namespace fk::cpu
