"""Estimates the time of a step on several GPUs, from what was measured on one and from an assumed link."""

from dataclasses import dataclass

from dist_swsp.config.settings import Settings
from dist_swsp.data.dataset import Dataset
from dist_swsp.parallel.group import Group
from dist_swsp.tasks.registry import problem_for
from dist_swsp.training.plan import SHAPES_ONLY, plan, product_flops

# Measured: the compiled CUDA graph of the five-space model on one H100, from docs/benchmarks.md.
SMALL, LARGE = 4096, 32768  # batch sizes
SMALL_SECONDS, LARGE_SECONDS = SMALL / 2_022_000, LARGE / 6_110_000
SAMPLE_SECONDS = (LARGE_SECONDS - SMALL_SECONDS) / (LARGE - SMALL)
FIXED_SECONDS = SMALL_SECONDS - SMALL * SAMPLE_SECONDS
SAMPLE_FLOPS = 313_200  # in that model's matrix products

# Assumed: none of these has been measured.
HOST_GPUS, WITHIN_HOST, BETWEEN_HOSTS = 8, 100.0, 12.5  # a link carries this many GB/s from each GPU
LATENCY = 30e-6  # seconds for a collective
PASSES, MEMORY_SPEED = 8, 2e12  # reads and writes of each byte of a message, and their bytes per second
KERNELS, KERNEL_SECONDS = 70, 3e-6  # that the exchange adds for each table, and the time of each

WORTHWHILE = 1.1  # the speed-up for which it pays to double the GPUs


@dataclass(frozen=True)
class Step:
    """The seconds that each part of a step takes. The parts do not overlap."""

    compute: float
    link: float = 0.0
    packing: float = 0.0

    @property
    def seconds(self) -> float:
        return self.compute + self.link + self.packing


def step(settings: Settings, dataset: Dataset, ranks: int, link_speed: float | None = None) -> Step:
    """Estimate a step on this many H100s, whose links carry `link_speed` GB/s."""
    problem = problem_for(settings, dataset)
    samples = (settings.train.batch_size or 0) / ranks
    compute = FIXED_SECONDS + samples * SAMPLE_SECONDS * product_flops(problem) / SAMPLE_FLOPS
    if ranks == 1:
        return Step(compute)
    model, sent = problem.new_model(Group(device=SHAPES_ONLY)), plan(settings, dataset, ranks)[0].sent
    gate = 2 * sum(weights.nbytes for weights in model.parameters()) * model.gated  # its gradients are summed
    link = (sent + gate) / (1e9 * (link_speed or _usual_link(ranks))) + LATENCY * (7 if model.gated else 4)
    messages = sent * ranks / (ranks - 1)  # with what a rank sends to itself
    tables = sum(bool(table.fields) for table in model.tables)
    return Step(compute, link, PASSES * messages / MEMORY_SPEED + tables * KERNELS * KERNEL_SECONDS)


def describe(settings: Settings, dataset: Dataset, ranks: int, link_speed: float | None = None) -> str:
    """Return the estimate that `--dry-run` prints, with its inputs."""
    one, this, doubled = (step(settings, dataset, count, link_speed) for count in (1, ranks, 2 * ranks))
    rate, work = (settings.train.batch_size or 0) / this.seconds, product_flops(problem_for(settings, dataset))
    lines = [
        f"Estimate for {ranks} H100{'s' * (ranks > 1)}, not a measurement: "
        f"{1e3 * this.seconds:.2f} ms a step, or {rate / 1e6:.3g} million samples/s."
    ]
    if ranks > 1:
        lines += [
            f"  Compute takes {1e3 * this.compute:.2f} ms, the link {1e3 * this.link:.2f} ms and packing "
            f"{1e3 * this.packing:.2f} ms, with no overlap.",
            f"  Efficiency is {this.compute / this.seconds:.0%}, against one GPU with one rank's share of the batch.",
            f"  That is {one.seconds / this.seconds:.2f} times as fast as one GPU with the whole batch, if that fits.",
        ]
    if ranks > 1 and this.seconds >= one.seconds:
        lines.append("  More ranks will not help at this batch size: one GPU is faster. They only divide the memory.")
    elif this.seconds < WORTHWHILE * doubled.seconds:
        lines.append(
            f"  More ranks will not help at this batch size: a step on {2 * ranks} would take "
            f"{1e3 * doubled.seconds:.2f} ms, with a link of {link_speed or _usual_link(2 * ranks):g} GB/s."
        )
    lines += [
        f"Measured on one H100, for the compiled five-space model: {1e3 * FIXED_SECONDS:.2f} ms a step and "
        f"{1e9 * SAMPLE_SECONDS:.0f} ns a sample.",
        f"Assumed: a sample here costs {work / SAMPLE_FLOPS:.2f} times as much, as its matrix products do.",
    ]
    if ranks > 1:
        lines += [
            f"Assumed: the link carries {link_speed or _usual_link(ranks):g} GB/s from each GPU (--link-speed), "
            f"and a collective adds {1e6 * LATENCY:g} µs.",
            f"Assumed: packing makes {PASSES} passes over the messages at {MEMORY_SPEED / 1e12:g} TB/s, "
            f"and {KERNELS} kernels of {1e6 * KERNEL_SECONDS:g} µs for each table.",
        ]
    return "\n".join(lines)


def _usual_link(ranks: int) -> float:
    return WITHIN_HOST if ranks <= HOST_GPUS else BETWEEN_HOSTS
