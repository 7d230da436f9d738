"""Profile files with made-up times, as dictionaries."""

import random

BYTES_PER_SECOND = 3e12
FLOPS_PER_SECOND = {"bfloat16": 750e12, "float32": 50e12}
LAUNCH_GAP_US = 1.0
MIB = 1 << 20


def timing(median_us, calls=10):
    if calls == 0:
        median_us = 0
    return {
        "calls": calls,
        "median_us": median_us,
        "p95_us": 1.1 * median_us,
        "spread_us": 0.02 * median_us,
    }


def both_views(alone_us, as_run_us):
    return {"alone": timing(alone_us), "as_run": timing(as_run_us)}


def node(name, op, alone_us, **fields):
    """As run it takes twice as long, so that a figure tells which view it is from."""
    return {
        "name": name,
        "op": op,
        "phase": "forward",
        "median_us": alone_us,
        "source": "model.cpp:1",
        "fused": [],
        "reads": ["bfloat16[64, 512]"],
        "writes": ["bfloat16[64, 128]"],
        "segment": 0,
        "lane": 0,
        "predecessors": [],
        "flops": 0,
        "bytes": 3e6,
        "arithmetic": "bfloat16",
        "views": both_views(alone_us, 2 * alone_us),
    } | fields


def temporary(name, size, offset, first_node, last_node):
    return {
        "name": name,
        "bytes": size,
        "offset_bytes": offset,
        "first_node": first_node,
        "last_node": last_node,
    }


def profile(nodes, temporaries=(), **fields):
    """Each node starts when its lane and its predecessors allow, and a segment after 20 µs."""
    lane_ends, segment, segment_start, length = {}, 0, 0, 0
    for each in nodes:
        if each["segment"] != segment:
            segment, segment_start = each["segment"], length + 20
        waits = [nodes[index]["typical"]["end_us"] for index in each["predecessors"]]
        start = max(segment_start, lane_ends.get(each["lane"], 0), *waits)
        end = lane_ends[each["lane"]] = start + each["views"]["as_run"]["median_us"]
        each["typical"] = {"start_us": start, "end_us": end}
        length = max(length, end)
    return {
        "format": "reprise-profile",
        "version": 1,
        "device": "cuda:0",
        "device_name": "A made-up GPU",
        "inputs": "bfloat16[64, 512]",
        "steps": 20,
        "step_us": length,
        "views": both_views(sum(each["median_us"] for each in nodes), length),
        "between_steps": timing(5),
        "input_wait": timing(0, calls=0),
        "launch_gap_us": LAUNCH_GAP_US,
        "starts_measured": False,
        "ceilings": {"bytes_per_second": BYTES_PER_SECOND, "flops_per_second": FLOPS_PER_SECOND},
        "notes": [],
        "memory": {
            "arena_bytes": max((t["offset_bytes"] + t["bytes"] for t in temporaries), default=0),
            "external_bytes": 64 * MIB,
            "temporaries": list(temporaries),
        },
        "nodes": nodes,
    } | fields


def small_step():
    """Takes 1,000 µs as run. Alone, the largest savings are 98, 79 and 38 µs."""
    relu = {"name": "block/up/relu", "op": "relu", "source": "model.cpp:12"}
    nodes = [
        node("embed", "gather", 20),
        node("block/norm", "layer_norm", 100, predecessors=[0], flops=6e6, source="norm.cpp:7"),
        node(
            "block/up/linear",
            "matmul",
            180,
            predecessors=[1],
            flops=75e9,
            bytes=30e6,
            source="model.cpp:11",
            fused=[relu["name"]],
            fused_ops=[relu],
            kernels=[{"name": "gemm_128x256", "median_us": 178}],
        ),
        node(
            "block/up/linear/grad_weight",
            "matmul",
            30,
            phase="backward",
            forward=2,
            predecessors=[2],
            lane=1,
            flops=15e9,
            bytes=20e6,
        ),
        node(
            "block/up/linear/grad_input",
            "matmul",
            150,
            phase="backward",
            forward=2,
            predecessors=[2],
            flops=90e9,
            bytes=12e6,
        ),
        node("adamw/step", "adamw", 40, phase="update", segment=1),
    ]
    temporaries = [
        temporary("embedded", 2 * MIB, 0, 0, 1),
        temporary("normed", 4 * MIB, 2 * MIB, 1, 3),
        temporary("hidden", 8 * MIB, 6 * MIB, 2, 4),
        temporary("weight gradient", 1 * MIB, 0, 3, 5),
    ]
    return profile(nodes, temporaries)


def named(names):
    """Has each of `names` in every place that holds text."""
    nodes = [
        node(
            name,
            name,
            100 - index,
            source=name,
            reads=[name],
            writes=[name],
            arithmetic=name,
            slow_path=name,
            flops=1e9 * 2**index,
            fused=[name],
            fused_ops=[{"name": name, "op": name, "source": name}],
            kernels=[{"name": name, "median_us": 1}],
            predecessors=[index - 1] if index else [],
        )
        for index, name in enumerate(names)
    ]
    last = len(names) - 1
    temporaries = [temporary(name, MIB, i * MIB, i, last) for i, name in enumerate(names)]
    rates = {name: 1e14 * 2**index for index, name in enumerate(names)}
    everything = " ".join(names)
    return profile(
        nodes,
        temporaries,
        device=everything,
        device_name=everything,
        inputs=everything,
        notes=names,
        ceilings={"bytes_per_second": BYTES_PER_SECOND, "flops_per_second": rates},
    )


def long_step(node_count):
    """Blocks of 100 nodes on four lanes, each node with a temporary."""
    draw = random.Random(0)
    nodes = []
    for index in range(node_count):
        size = 10 ** draw.uniform(3, 8)
        nodes.append(
            node(
                f"block{index // 100}/part{index // 10 % 10}/op{index}",
                f"op{index % 7}",
                (LAUNCH_GAP_US + 1e6 * size / BYTES_PER_SECOND) * draw.uniform(1, 3),
                phase="forward" if 3 * index < node_count else "backward",
                lane=index % 4,
                predecessors=[index - 7, index - 4] if index >= 7 else [],
                bytes=size,
                flops=size * 10 ** draw.uniform(-1, 2),
            )
        )
    last = node_count - 1
    temporaries = [
        temporary(each["name"], MIB, index % 500 * MIB, index, min(index + 499, last))
        for index, each in enumerate(nodes)
    ]
    return profile(nodes, temporaries)
