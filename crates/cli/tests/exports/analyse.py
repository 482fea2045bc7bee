"""Prints, as JSON, what HolisticTraceAnalysis finds in a folder of traces."""

import json
import sys

from hta.trace_analysis import TraceAnalysis


def main(folder: str) -> None:
    analysis = TraceAnalysis(trace_dir=folder)
    ranks = sorted(analysis.t.traces)
    symbols = analysis.t.symbol_table.get_sym_table()
    times = analysis.get_temporal_breakdown(visualize=False).set_index("rank")
    launches = analysis.get_cuda_kernel_launch_stats(ranks=ranks, visualize=False)
    _, kernels = analysis.get_gpu_kernel_breakdown(
        visualize=False, num_kernels=1000, duration_ratio=1
    )
    queues = analysis.get_queue_length_time_series(ranks=ranks)
    found = {}
    for rank in ranks:
        events = analysis.t.get_trace(rank)
        categories = events["cat"].map(symbols.__getitem__)
        work = events[events["stream"] > 0]
        found[rank] = {
            "categories": categories.value_counts().to_dict(),
            "linked": int((work["index_correlation"] > 0).sum()),
            "kernel_us": kernels[kernels["rank"] == rank].set_index("name")["sum (us)"].to_dict(),
            "span_us": int(times.loc[rank, "kernel_time(us)"]),
            "idle_us": int(times.loc[rank, "idle_time(us)"]),
            "launch_delays_us": sorted(set(launches[rank]["launch_delay"].tolist())),
            "longest_queue": int(queues[rank]["queue_length"].max()),
        }
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1])
