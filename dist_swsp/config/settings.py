"""The settings that decide a run's result."""

import codecs
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from dist_swsp.config.signature import Space, parse

COLUMN_KIND = r"^.+:(name|category|tags|text|flags|number|date|vector|ignored)$"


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
    columns: list[str | int] | None = Field(None, min_length=1, max_length=3)
    """The columns of head, relation and tail, head and tail, user and item, or text and label: titles, or from 1."""
    adjacency: bool | None = None
    """Whether a line has all of a user's items, or a node's neighbours. Unset: as the file's name and lines suggest."""
    truth_column: str | int | None = None
    """Marks rows as true or false, and false ones are left out. 0: none does. Unset: one titled such as `negated`."""
    holdout: float = Field(0.05, gt=0, lt=0.5)
    """Share of a single file's entity pairs or lines that goes to validation, and again to test."""
    holdout_limit: int = Field(10_000, ge=1)
    """The share shrinks so that each held-out split has about this many records at most."""
    relations: list[str] | None = Field(None, min_length=1)
    """Only these relations are held out and measured. Unset: all."""
    types: str | None = Field(None, min_length=1)
    """A file with each entity's name and type."""
    type_columns: list[str | int] | None = Field(None, min_length=2, max_length=2)
    """The columns of the head's and the tail's type."""
    type_separator: str | None = Field(None, min_length=1)
    """Ends the type at the start of a name, as `::` in `Gene::42`. With `type_columns`, names are given that form."""
    features: str | None = Field(None, min_length=1)
    """A table that [describes entities or items](features.md), with a row for each."""
    user_features: str | None = Field(None, min_length=1)
    """The same for users."""
    feature_columns: list[Annotated[str, Field(pattern=COLUMN_KIND)]] | None = None
    """How to read some columns of `features`, as in `[zip:category,2:ignored]`. Unset: as their values suggest."""
    user_feature_columns: list[Annotated[str, Field(pattern=COLUMN_KIND)]] | None = None
    """The same for `user_features`."""
    literals: bool = False
    """Whether N-Triples' literals, such as labels and dates, become entities. If not, their triples are left out."""
    split: Literal["stable", "random", "time", "user_time", "last", "items"] | None = None
    """[What is held out](reference/input-files.md#splits). Unset: `user_time` with times, and else `stable`."""
    min_rating: float | None = None
    """Interactions with a lower rating are left out. Unset: all count, whatever their rating."""
    rating_column: str | int | None = None
    """For `min_rating`. Unset: the column named like a rating, or without a header the third."""
    time_column: str | int | None = None
    """When an interaction happened. 0: none. Unset: the column named like a time, or without a header the fourth."""
    weight_column: str | int | None = None
    """How much a triple or an interaction counts. 0: none. Unset: one titled such as `weight` or `plays`."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year in dates such as `03/04/25`. Unset: the only order that fits all dates."""
    pairing: Literal["input", "leave_one_out", "keep_one", "any_two", "first_two", "keywords", "words"] = "input"
    """How a line of text gives a query and a target. This and the rest are for `--task text`."""
    documents: bool = False
    """Whether the targets are documents, between tabs or in a second column, and not labels."""
    tokenizer: Literal["unicode", "spaces", "normalized"] = "unicode"
    """Lowers Unicode text and splits off punctuation; splits at spaces only; or also does as `-normalizeText`."""
    label_prefix: str = Field("__label__", min_length=1)
    """Marks the labels in a line."""
    label_separator: str | None = Field(None, min_length=1)
    """Separates several labels in a table's cell. Unset: a cell is one label."""
    ngrams: int = Field(1, ge=1, le=16)
    """Runs of up to this many words are features too."""
    buckets: int = Field(2_000_000, ge=1, le=2**30)
    """N-grams are hashed to this many. Only those that occur get a row."""
    min_count: int = Field(1, ge=1)
    """Words and n-grams that occur less often in train are left out."""
    min_label_count: int = Field(1, ge=1)
    """The same for labels."""
    favour_rare: bool = False
    """Whether a word weighs less the more common it is in train, which helps search on small collections."""
    weighted: bool = False
    """Whether a token may end in a weight, as in `red:0.5`."""
    weight_separator: str = Field(":", min_length=1, max_length=1)
    """Comes before a weight."""
    keywords: int = Field(5, ge=1)
    """With `pairing=keywords`, about this many of a line's words are the query."""
    window: int = Field(5, ge=1, le=100)
    """With `pairing=words`, a word is predicted from up to this many on each side."""
    word_weight: float = Field(0, ge=0)
    """Above 0, words are also predicted beside any other pairing, with this weight."""

    @property
    def typed(self) -> bool:
        return bool(self.types or self.type_columns or self.type_separator)

    @property
    def by_time(self) -> bool:
        """Whether the latest interactions are held out."""
        return self.split in ("time", "user_time", "last")

    @property
    def extra_columns(self) -> dict[str, tuple[str, str | int | None]]:
        """The roles that are read besides the names, each with its setting and the column that it names."""
        found: dict[str, tuple[str, str | int | None]] = {}
        if self.min_rating is not None:
            found["rating"] = "data.rating_column", self.rating_column
        if self.by_time or self.time_column:
            found["time"] = "data.time_column", self.time_column
        if self.weight_column:
            found["weight"] = "data.weight_column", self.weight_column
        for role, column in zip(("head_type", "tail_type"), self.type_columns or [], strict=False):
            found[role] = "data.type_columns", column
        return found

    def if_present(self, *roles: str) -> tuple[str, ...]:
        """Return those of the roles `time` and `weight` that are read only if a table turns out to have them."""
        chosen = {"time": self.time_column, "weight": self.weight_column}
        return tuple(role for role in roles if chosen[role] is None and role not in self.extra_columns)

    @property
    def pairs_bags(self) -> bool:
        """Whether a line needs labels or documents."""
        return self.pairing not in ("keywords", "words")

    @property
    def ranked(self) -> str:
        """The vocabulary that single targets come from."""
        return "words" if self.pairing == "words" else "labels"

    @property
    def single_targets(self) -> bool:
        """Whether a target is one label or one word."""
        return self.pairing == "words" or not (self.documents or self.pairing in ("keep_one", "keywords"))

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding") from None
        return codecs.lookup(name).name

    @field_validator("relations", mode="before")
    @classmethod
    def _one_or_several(cls, names: object) -> object:
        return [names] if isinstance(names, str) else names

    @model_validator(mode="after")
    def _one_source_of_types(self) -> Self:
        if self.types and (self.type_columns or self.type_separator):
            raise ValueError("data.types cannot be combined with data.type_columns or data.type_separator")
        return self


class ModelSettings(Section):
    """The spaces, the gate and the score."""

    spaces: str = "P100*2,D100*2,E100"
    """Signature: `E` Euclidean, `P` Poincaré ball or `D` projected sphere, a dimension, `:score` and `*count`."""
    k: int | None = Field(None, ge=1)
    """Active spaces per sample. Unset: 2, or 1 for a single space."""
    score: str = "swise"
    """Of the spaces that name none. `swise` translates, rotates, translates and takes the squared distance."""
    grown: bool = False
    """Whether spaces that are alike [grow from one](switching.md). `adapt` turns it on where it can be."""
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
    """Whether a query's and a target's bias are added to the score. Unset: yes if any score is a distance."""
    gate_input: Literal["query", "relation", "spaces", "pair"] = "query"
    """The query's trunk vector and relation; the relation; the query in all spaces; that and the candidate."""
    gate_layer: Literal["linear", "conv1d", "conv2d"] = "linear"
    """With `gate_input=spaces`, a convolution may come before the linear layer."""
    gate_dim: int = Field(32, ge=1)
    """Width of the vectors that the gate reads when there is no base vector, or in a grown model."""
    init_scale: float = Field(0.001, gt=0)
    """Standard deviation of the initial vectors."""
    user: Literal["id", "bag"] = "bag"
    """In recommendation, a user has a vector of their own, or is the bag of their items."""
    bag_power: float = Field(0.75, ge=0, le=4)
    """A bag's sum is divided by its size to this power."""
    recency: float = Field(1, ge=0, le=8)
    """Where order is used, a user's n-th latest item weighs 1 / n to this power in their bag."""
    own_weight: float = Field(1, gt=0, le=10)
    """How much the own row of a thing with features counts. With less, the features must explain more."""
    shared_tables: bool = True
    """With text, whether a feature has the same vector in a query and in a target."""

    @property
    def signature(self) -> list[Space]:
        return parse(self.spaces, self.score)

    @property
    def gated(self) -> bool:
        count = len(self.signature)
        return (self.k or 1) < count or (count > 1 and bool(self.gate_weights))

    @property
    def can_grow(self) -> bool:
        """Whether the spaces have one dimension and one score, and every K-th has the same geometry."""
        spaces, k = self.signature, self.k or 1
        return k < len(spaces) and len({(s.dim, s.score) for s in spaces}) == 1 and spaces[k:] == spaces[:-k]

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
        if self.gate_layer != "linear" and self.gate_input != "spaces":
            raise ValueError(f"model.gate_layer={self.gate_layer} needs model.gate_input=spaces")
        switching = self.k < len(spaces)
        if self.grown:
            if not self.can_grow:
                raise ValueError(
                    f"model.spaces={self.spaces} cannot be grown. That needs more than model.k spaces of one dimension "
                    "and score, whose kinds repeat after every model.k"
                )
            if self.gate_weights or self.trunk is False or self.combine != "sum" or self.gate_input != "query":
                raise ValueError("model.grown needs the defaults of model.trunk, combine, gate_input and gate_weights")
            self.gate_weights = False
        self.gate_weights = switching if self.gate_weights is None else self.gate_weights
        self.trunk = switching if self.trunk is None else self.trunk
        return self


class TrainSettings(Section):
    """The loss, the optimizers and the length of the run."""

    epochs: int = Field(40, ge=1)
    """Passes over the training samples, unless validation stops the run first."""
    max_steps: int | None = Field(None, ge=1)
    """Run exactly this many steps, with no early stop and no refit. Fewer than `epochs` has are its first steps."""
    batch_size: int | None = Field(None, ge=1)
    """Samples per step over all ranks. Unset: from 256 to 4,096 times the ranks, by the size of the data."""
    negatives: int = Field(128, ge=1)
    """Negatives scored per sample, shared by the whole batch."""
    focus: int = Field(0, ge=0, le=1024)
    """A sample learns from this many of its negatives, drawn by their weight in the loss, which is faster. 0: all."""
    popularity: float = Field(0, ge=0, le=1)
    """A negative is drawn by its count in train to this power, so uniformly at 0."""
    self_negative: float = Field(0, ge=0)
    """Weight of a loss that keeps a graph's query from answering itself, which sampling would rarely try."""
    loss: str = "adversarial"
    """The paper's `logistic` loss or its self-`adversarial` form; a pairwise one; softmax over the negatives or all."""
    margin: float = Field(0.5, ge=0)
    """Of the `hinge` loss, which averages over the negatives, and of `margin`, which averages over those within it."""
    scale: float = Field(1, gt=0, le=1e4)
    """Softmax multiplies the scores by this, which cosines need."""
    max_norm: float | None = Field(None, gt=0)
    """After each step, the entity vectors that it touched are cut back to this length."""
    dropout: float = Field(0, ge=0, lt=1)
    """The share that a step leaves out of a text query's features, or of a graph query's coordinates."""
    target_dropout: float = Field(0, ge=0, lt=1)
    """The same for a text's targets and negatives, if they are bags."""
    own_dropout: float = Field(0.1, ge=0, le=1)
    """The share of the things with features that a step knows by those alone, without their own rows."""
    regularization: float = Field(0, ge=0)
    """Weight of the penalty on the vectors that a sample uses."""
    norm: Literal[2, 3, "dura"] = 2
    """The penalty sums squares, or cubed moduli (N3), or mostly the squares of the query after its relation."""
    relation_loss: float = Field(0, ge=0)
    """Weight of predicting the relation from its two ends, in `complex` and `distmult` spaces."""
    history: int = Field(64, ge=1)
    """In training, a user's bag is a sample of at most this many of their other items."""
    temperature: float = Field(2.0, ge=1e-6, le=1e6)
    """How strongly the adversarial loss favours high-scoring negatives."""
    balance: float = Field(0.3, ge=0)
    """Weight of the importance and load losses. If it is too low, one space takes all the weight."""
    optimizer: Literal["adagrad", "rmsprop", "adam", "sgd"] = "adagrad"
    """Row-sparse optimizer of the entity vectors. Relations and biases use Adam, unless this is `rmsprop`."""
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
    """Epochs between validations. Unset: a tenth of `epochs` and at most 10, or more if ranking is costly."""
    valid_samples: int = Field(4096, ge=2)
    """Validation during training ranks a fixed random sample of at most this many queries or users."""
    patience: int | None = Field(None, ge=1)
    """Stop after this many validations in a row with no better metric. Unset: 3, and with `decay` clearly worse."""
    evidence: bool = True
    """Whether a gate weighs [counted evidence](evidence.md) beside the embeddings' score."""
    refit: bool = True
    """If a single file was split for you, train the model that answers queries again on all of it."""
    warm_start: str | None = Field(None, min_length=1)
    """A run whose model this one starts from, matching rows by name. Its settings become the defaults."""
    earlier_data: Literal["add", "drop"] | None = None
    """With `warm_start`, `add` joins the data to that run's, and `drop` allows data that lacks most of its names."""
    freeze: bool = False
    """With `warm_start`, whether only the rows of new names learn."""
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
    """Whether GPUs replay the whole step, with its collectives, as a CUDA graph."""

    def steps(self, samples: int) -> int:
        """The length of a run that does not stop early, once the batch size is known."""
        return self.max_steps or self.epochs * -(-samples // (self.batch_size or 1))


class Settings(Section):
    task: str = "kg"
    """Links in a knowledge graph; items for users; or labels and documents for texts. Each has its own defaults."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Decides all randomness."""
    adapt: bool = True
    """Whether the data decides [some of the settings that are not given](training.md#defaults)."""
    data: DataSettings = Field(default_factory=lambda: DataSettings.model_validate({}))
    model: ModelSettings = Field(default_factory=lambda: ModelSettings.model_validate({}))
    train: TrainSettings = Field(default_factory=lambda: TrainSettings.model_validate({}))

    @model_validator(mode="after")
    def _compatible(self) -> Self:
        if self.train.self_negative and self.model.gate_input == "pair" and self.model.gated:
            raise ValueError("train.self_negative does not work with model.gate_input=pair")
        if self.train.freeze and not self.train.warm_start:
            raise ValueError("train.freeze needs train.warm_start")
        return self
