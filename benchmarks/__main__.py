"""Print dqr beside its peers: `python -m benchmarks [name ...]`."""

import argparse
from functools import partial

from benchmarks import (
    bootstrap,
    coverage,
    differential,
    gpu,
    in_memory,
    interfaces,
    kernel,
    limits,
    many,
    out_of_core,
    panels,
    penalised,
    queries,
    restricted,
    smooth,
    start_up,
)

# Clusters come last, because starting one limits the BLAS threads of later subprocesses.
BENCHMARKS = {
    **{name: partial(in_memory.run, name) for name in in_memory.WORKLOADS},
    "bootstrap": bootstrap.run,
    "auto": bootstrap.cost_of_auto,
    "coverage": coverage.auto,
    "coverage-named": coverage.named,
    "rounded": coverage.rounded,
    "differential": differential.run,
    "differential-restricted": differential.run_restricted,
    "levels": limits.levels,
    "quantiles": limits.quantiles,
    "kernel-ties": limits.kernel_ties,
    **{name: partial(panels.run, name) for name in panels.WORKLOADS},
    "real-panels": panels.real,
    "panel-limits": panels.limits,
    "panel-coverage": panels.coverage,
    **{name: partial(many.responses, name) for name in many.WORKLOADS},
    "groups": many.groups,
    "positive": restricted.positive,
    "non-crossing": restricted.non_crossing,
    "censored": restricted.censored,
    "censored-coverage": restricted.censored_coverage,
    "sparse": penalised.run,
    "search": penalised.search,
    "solvers": penalised.solvers,
    "default-alpha": penalised.default_alpha,
    "smooth": smooth.run,
    "kernel": kernel.run,
    "kernel-length-scales": kernel.length_scales,
    "kernel-bands": kernel.bands,
    "kernel-diamonds": kernel.diamonds,
    "noisy-inputs": kernel.noisy_inputs,
    "one-row": interfaces.one_row,
    "queries": queries.run,
    "gpu": gpu.run,
    "start-up": start_up.run,
    **{name: partial(out_of_core.run, name) for name in out_of_core.WORKLOADS},
    "inference": out_of_core.inference,
    "zarr": many.from_zarr,
    "panel-out-of-core": panels.from_parquet,
    "penalised-out-of-core": penalised.out_of_core,
    "smooth-out-of-core": smooth.out_of_core,
    "kernel-out-of-core": kernel.out_of_core,
    "kernel-tables": kernel.tables,
    "interfaces": interfaces.run,
    "scaling": out_of_core.scaling,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; default all")
    names = parser.parse_args().names
    if unknown := set(names).difference(BENCHMARKS):
        parser.error(f"unknown benchmarks: {', '.join(sorted(unknown))}")
    for name, run in BENCHMARKS.items():
        if name in names or not names:
            run()
