"""One program for each framework in `benchmarks.turn`. All run the same workloads."""
