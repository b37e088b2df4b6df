"""The settings that decide a run's result."""

import codecs
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from dist_swsp.signature import Space, parse


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class DataSettings(Section):
    """How raw files are read and split."""

    encoding: str = "utf-8"
    """Encoding of text files."""
    delimiter: str | None = Field(None, min_length=1, max_length=1, pattern=r"^[\t -~]$")
    """Column separator. Unset: tab, comma, semicolon, bar or space, whichever the first lines use."""
    quoted: bool | None = None
    """Whether `"` encloses names. Unset: yes, except in tab-separated files that do not quote a whole column."""
    header: bool | None = None
    """Whether the first row names the columns. Unset: yes if it has names such as head, relation and tail."""
    columns: tuple[str | int, str | int, str | int] | None = None
    """The head, relation and tail columns, by name or by position from 1."""
    holdout: float = Field(0.05, gt=0, lt=0.5)
    """Share of a single file's entity pairs that goes to validation, and again to test."""
    holdout_limit: int = Field(10_000, ge=1)
    """The share shrinks so that each held-out split has about this many triples at most."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding") from None
        return codecs.lookup(name).name


class ModelSettings(Section):
    """The spaces, the gate and the score."""

    spaces: str = "P100*2,D100*2,E100"
    """Signature: `E` Euclidean, `P` Poincaré ball, `D` projected sphere, each with its dimension and a count."""
    k: int | None = Field(None, ge=1)
    """Active spaces per sample. Unset: 2, or 1 for a single space."""
    score: Literal["swise", "complex"] = "swise"
    """`swise` translates, rotates, translates and takes the squared distance. `complex` is ComplEx."""
    curvature: Literal["fixed", "space", "relation"] = "relation"
    """Curvature stays fixed, or is learned per space, or per space and relation."""
    initial_curvature: float = Field(0.1, gt=0)
    """Size of the curvature at the start. The kind of space gives its sign."""
    combine: Literal["sum", "logsumexp"] = "sum"
    """How the active spaces' scores become one."""
    gate_weights: bool | None = None
    """Whether the gate's weights enter that combination. Unset: yes if K < N."""
    trunk: bool | None = None
    """Whether all spaces add their rows to one shared base vector. Unset: yes if K < N."""
    biases: bool | None = None
    """Whether a query's and a target's bias are added to the score. Unset: yes for `swise`."""
    gate_input: Literal["query", "relation"] = "query"
    """`query`: the gate reads the query's trunk vector and its relation. `relation`: the relation alone."""
    gate_dim: int = Field(32, ge=1)
    """Width of the vectors that the gate reads when there is no base vector."""
    init_scale: float = Field(0.001, gt=0)
    """Standard deviation of the initial vectors."""

    @property
    def signature(self) -> list[Space]:
        return parse(self.spaces)

    @field_validator("spaces")
    @classmethod
    def _valid_signature(cls, text: str) -> str:
        parse(text)
        return text

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        spaces = self.signature
        self.k = self.k or min(2, len(spaces))
        if self.k > len(spaces):
            raise ValueError(f"model.k={self.k} is more than the {len(spaces)} spaces in model.spaces={self.spaces}")
        if self.score == "complex" and any(space.kind != "E" or space.dim % 2 for space in spaces):
            raise ValueError(f"model.score=complex needs E spaces of even dimension, not model.spaces={self.spaces}")
        switching = self.k < len(spaces)
        self.gate_weights = switching if self.gate_weights is None else self.gate_weights
        self.trunk = switching if self.trunk is None else self.trunk
        self.biases = self.score == "swise" if self.biases is None else self.biases
        return self


class TrainSettings(Section):
    """The loss, the optimizers and the length of the run."""

    epochs: int = Field(40, ge=1)
    """Passes over the training samples, unless validation stops the run first."""
    max_steps: int | None = Field(None, ge=1)
    """Run exactly this many steps, with no early stop and no refit. Fewer than `epochs` has are its first steps."""
    batch_size: int | None = Field(None, ge=1)
    """Samples per step over all ranks. Unset: a power of two from 256 to 4,096, by the size of the data."""
    negatives: int = Field(128, ge=1)
    """Negatives scored per sample, drawn uniformly and shared by the whole batch."""
    loss: Literal["adversarial", "logistic", "softmax", "full_softmax"] = "adversarial"
    """The paper's `logistic` loss, its self-`adversarial` form, or softmax over the negatives or all entities."""
    temperature: float = Field(2.0, ge=1e-6, le=1e6)
    """How strongly the adversarial loss favours high-scoring negatives."""
    balance: float = Field(0.3, ge=0)
    """Weight of the importance and load losses. If it is too low, one space takes all the weight."""
    optimizer: Literal["adagrad", "adam"] = "adagrad"
    """Row-sparse optimizer of the entity vectors. All else uses Adam."""
    lr: float = Field(0.15, gt=0)
    """Learning rate of the entity vectors."""
    space_lr_share: float = Field(0.05, gt=0)
    """With a trunk, the spaces' own entity rows learn at this share of `lr`."""
    relation_lr: float = Field(0.01, gt=0)
    """Learning rate of relations, curvatures and biases."""
    gate_lr: float = Field(0.001, gt=0)
    """Learning rate of the gate."""
    decay: bool = True
    """Whether the learning rates fall linearly to zero over `epochs`, or over `max_steps` if that is longer."""
    valid_every: int | None = Field(None, ge=1)
    """Epochs between validations. Unset: a tenth of `epochs`, and at most 10."""
    valid_samples: int = Field(4096, ge=2)
    """Validation during training ranks a fixed random sample of at most this many queries."""
    patience: int = Field(4, ge=1)
    """Stop after this many validations in a row without a better MRR."""
    refit: bool = True
    """If a single file was split for you, train the model that answers queries again on all of it."""
    checkpoint_every: int | None = Field(None, ge=1)
    """Steps between checkpoints. One is also taken at each best validation and at the end."""
    checkpoint_minutes: float = Field(30, gt=0)
    """A checkpoint is also taken when this long has passed since the last."""
    keep_checkpoints: int = Field(2, ge=1)
    """How many of the newest checkpoints are kept, besides the best."""
    log_every: int = Field(50, ge=1)
    """Steps between points in TensorBoard."""
    compile: bool | None = None
    """Whether `torch.compile` fuses a GPU's elementwise work. Unset: yes from 200 million samples."""
    cuda_graph: bool = True
    """Whether one GPU replays the step as a CUDA graph. It needs spaces of one dimension."""

    def steps(self, samples: int) -> int:
        """The length of a run that does not stop early, once the batch size is known."""
        return self.max_steps or self.epochs * -(-samples // (self.batch_size or 1))


class Settings(Section):
    task: Literal["kg"] = "kg"
    """`kg`: link prediction on a knowledge graph."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Decides all randomness."""
    data: DataSettings = Field(default_factory=lambda: DataSettings.model_validate({}))
    model: ModelSettings = Field(default_factory=lambda: ModelSettings.model_validate({}))
    train: TrainSettings = Field(default_factory=lambda: TrainSettings.model_validate({}))
