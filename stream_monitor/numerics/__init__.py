"""Compiled numerical routines, with no engine concepts. The only package that imports numba."""

import os

import llvmlite.binding

# Every current x86-64 CPU has these features. Compiling for that level and not for the host lets
# one cache, such as a container image's, serve them all. numba reads the variables on import.
_X86_64_V3_FEATURES = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")
if "NUMBA_CPU_NAME" not in os.environ and all(
    map(llvmlite.binding.get_host_cpu_features().get, _X86_64_V3_FEATURES)
):
    os.environ.update(NUMBA_CPU_NAME="x86-64-v3", NUMBA_CPU_FEATURES="")

# These loops have a few dozen iterations at most. Unrolling and interleaving them takes a third of
# the compile time, and makes them no faster.
os.environ.setdefault("NUMBA_OPT", "2")
for _option in (
    "unroll-runtime=false",
    "force-vector-interleave=1",
    "enable-epilogue-vectorization=false",
):
    llvmlite.binding.set_option("stream-monitor", f"-{_option}")
