"""Describes the part of DeepSpeed's JSON configuration that this trainer supports. Any other key is refused."""

from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from dist_swsp.config.settings import Section
from dist_swsp.core.errors import UserError


class Zero(Section):
    """Allows only stage 0 of ZeRO."""

    stage: Literal[0] = 0  # the tables are partitioned already, and the engine holds only the gate


class Disabled(Section):
    """Allows a section only if it is switched off."""

    enabled: Literal[False] = False  # these sections cast the parameters; torch_autocast does not


class Autocast(Section):
    """Says whether to compute in mixed precision."""

    enabled: bool = False
    dtype: Literal["bfloat16"] = "bfloat16"  # float16 needs a loss scale, which the tables would not see


class TensorBoard(Section):
    """Says whether TensorBoard's events are written, and where."""

    enabled: bool = True
    output_path: str = ""
    job_name: str = ""

    def folder(self, run: Path, stage: str) -> Path | None:
        """Return the folder for the events of one stage of a run, or None if TensorBoard is off."""
        if not self.enabled:
            return None
        if self.output_path:
            return Path(self.output_path, self.job_name, run.resolve().name, stage)
        return run / "tensorboard" / self.job_name / stage


class EngineSettings(Section):
    """Holds the content of the file that --deepspeed_config names."""

    train_batch_size: PositiveInt | Literal["auto"] = "auto"
    train_micro_batch_size_per_gpu: PositiveInt | Literal["auto"] = "auto"
    gradient_accumulation_steps: Literal[1, "auto"] = 1
    gradient_clipping: Literal[0] = 0  # it would clip the gate and not the tables
    zero_optimization: Zero = Zero()
    fp16: Disabled = Disabled()
    bf16: Disabled = Disabled()
    torch_autocast: Autocast = Autocast()
    tensorboard: TensorBoard = TensorBoard()
    steps_per_print: PositiveInt | None = None
    wall_clock_breakdown: bool = False

    @property
    def reports(self) -> bool:
        """Whether the engine times its steps."""
        return bool(self.steps_per_print) or self.wall_clock_breakdown

    def batch_size(self, recipe: int | None, ranks: int) -> int | None:
        """Return the global batch size that the recipe or DeepSpeed sets, if any, and refuse a disagreement."""
        micro = self.train_micro_batch_size_per_gpu
        named = {
            "train.batch_size": recipe,
            "DeepSpeed's train_batch_size": self.train_batch_size,
            f"DeepSpeed's train_micro_batch_size_per_gpu on {ranks} ranks": micro if micro == "auto" else micro * ranks,
        }
        sizes = {source: size for source, size in named.items() if isinstance(size, int)}
        if len(set(sizes.values())) > 1:
            listed = ", but ".join(f"{source} gives {size}" for source, size in sizes.items())
            raise UserError(f'The batch sizes disagree: {listed}. Set DeepSpeed\'s to "auto".')
        return next(iter(sizes.values()), None)
