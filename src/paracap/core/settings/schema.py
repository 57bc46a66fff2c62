"""Every setting, with its type, its range and the comment that params.yaml shows for it.

A default here is what a params.yaml without the key means, so a change to it reaches stored workspaces.
"""

from pathlib import PurePath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, field_validator, model_validator

from paracap.core.plugins import is_plugin

PARAMS_FORMAT = 1
DEPTH_MODEL = "Intel/dpt-large"  # Apache-2.0.

Name = Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=100)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Weight = Annotated[float, Field(ge=0)]
EngineName = Literal["local", "ray"]
ObjectiveName = Literal["xe", "scst", "diversity", "crl-paper", "crl", "gan"]
# Settings load without PyTorch, so the classes behind these names are in policies/storage.py.
POLICY_NAMES = (
    *("fc", "att", "updown", "transformer", "hierarchical", "pretrained"),
    *("sentence-concat", "toms", "dam-att", "capg-revg", "rtt-gan", "cae-lstm"),
)
BUILT_IN_METRICS = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "meteor", "rouge_l", "cider")


def _metric_or(*others: str) -> AfterValidator:
    def name_a_metric(name: str) -> str:
        if name not in (*BUILT_IN_METRICS, *others) and not is_plugin(name):
            raise ValueError(f"{name!r} should be {', '.join([*BUILT_IN_METRICS, *others])} or a module:name")
        return name

    return AfterValidator(name_a_metric)


MetricName = Annotated[str, _metric_or()]
# Not truth: as a choice it is won by saying little, and as a reward it would teach the model to please its own judge.
ChoiceName = Annotated[str, _metric_or("true_content")]
RewardName = Annotated[str, _metric_or("support")]


class Section(BaseModel):
    # Each validator is built on first use, since `paracap caption` needs few of them.
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)


class NameSettings(Section):
    """What this workspace is called in MLflow and Prefect. Keep the names unique on a shared server."""

    model: Name = Field(description="The registered model.")
    experiment: Name = Field(description="The MLflow experiment.")
    deployment: Name = Field(description="The prefix of this workspace's flows in Prefect.")


class DataSettings(Section):
    """The split stage: where the data is, and how it is divided."""

    path: str = Field(min_length=1, description="A folder of photos and texts, a file of texts, or a demo recipe.")
    images: str | None = Field(None, min_length=1, description="The photos' folder, when it is not inside data.path.")
    image_column: str | None = Field(None, description="The column of photos. null: found by its usual names.")
    text_column: str | None = Field(None, description="The column of texts, likewise.")
    split_column: str | None = Field(None, description="The column of splits, likewise.")
    fields: list[str] = Field([], description="Other columns to keep with each item, such as [title, brand].")
    similar_text: bool = Field(False, description="Add a field: the training text whose item's fields are most alike.")
    encoding: str | None = Field(None, description="The encoding of any file that is not Unicode, such as cp1252.")
    download: bool = Field(False, description="Fetch the photos that the data gives as URLs.")
    allow_hosts: list[str] = Field([], description="Hosts at private addresses that photos may be fetched from.")
    allow_outside: bool = Field(False, description="Let a path in the data lead out of the photos' folder.")
    max_bad_share: float = Field(0.05, ge=0, le=1, description="With a larger share of bad rows, the run stops.")
    group: str | None = Field(None, description="A column whose photos stay in one split. null: the one named group.")
    val_share: float = Field(0.1, gt=0, lt=1, description="The share for validation, where the data gives no split.")
    test_share: float = Field(0.1, ge=0, lt=1, description="The share for the final test, likewise.")
    unpaired: bool = Field(False, description="Keep the training texts that have no photo, and learn from them too.")
    min_word_count: int = Field(5, ge=1, description="A word seen less often in training is never written.")

    @field_validator("encoding")
    @classmethod
    def name_a_text_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode("utf-8" if name is None else name)
        except (LookupError, ValueError):
            raise ValueError(f"{name!r} is not an encoding, as cp1252, cp1251, shift_jis and gb18030 are") from None
        return name

    @model_validator(mode="after")
    def leave_photos_for_training(self) -> Self:
        if self.val_share + self.test_share >= 1:
            raise ValueError("val_share and test_share must add up to less than 1")
        return self


class FeatureSettings(Section):
    """The features stage: the encoder that gives a grid or regions, or features made elsewhere."""

    encoder: str = Field(
        "google/siglip2-base-patch16-224",
        min_length=1,
        description="A timm or transformers NAME[@REVISION] or folder, detectron2 .yaml, TSV/npz files or module:name.",
    )
    size: int | None = Field(None, ge=32, description="Photos are resized to this square. null: the encoder's own.")
    grid: int = Field(7, ge=1, description="The encoder's output is pooled to at most this many cells a side.")
    regions: int = Field(50, ge=1, le=1000, description="A detector, or imported features: the most regions a photo.")
    weights: str | None = Field(None, min_length=1, description="For detectron2 (null: the zoo's) or your module.")
    trained_on: str | None = Field(None, description="The detector's training set, for the manifest. null: if known.")
    depth: str | None = Field(
        None, min_length=1, description="For dam-att: a depth model, whose estimate joins each cell of the grid."
    )


class TebSettings(Section):
    """The teb stage: a vector for each training paragraph."""

    encoder: str | None = Field(
        None, min_length=1, description="A sentence encoder (NAME, NAME@REVISION, folder). null: Doc2Vec."
    )
    size: int = Field(512, ge=1, description="The width of Doc2Vec's vectors.")
    epochs: int = Field(40, ge=1, description="Doc2Vec's passes over the paragraphs.")
    seed: Seed = Field(0, description="Doc2Vec's seed.")


class ModelSettings(Section):
    """The train stage: the network that writes."""

    policy: str = Field("updown", description="pretrained, updown, another of docs/method.md, or yours as module:name.")
    teb: bool = Field(True, description="Predict the paragraph's vector from the photo, and read it.")
    width: int = Field(192, ge=8, description="The size of embeddings and hidden states.")
    attention_width: int | None = Field(None, ge=1, description="att, updown: attention's size. null: half the width.")
    dropout: float = Field(0.3, ge=0, lt=1, description="The share of units dropped in training.")
    layers: int = Field(2, ge=1, description="The transformer's depth.")
    heads: int = Field(4, ge=1, description="The transformer's attention heads.")
    base: str = Field(
        "HuggingFaceTB/SmolVLM-256M-Instruct",
        min_length=1,
        description="pretrained: a SmolVLM (NAME, NAME@REVISION, folder). features.encoder must name it too.",
    )
    prompt: str = Field("Describe the image.", description="pretrained: what it is asked about each photo.")
    rank: int = Field(16, ge=1, description="pretrained: the rank of its LoRA adapters.")
    options: dict[str, JsonValue] = Field({}, description="The policy's own settings, which docs/method.md lists.")

    @property
    def base_model(self) -> str | None:
        """`base`, if the policy reads it."""
        return self.base if self.policy == "pretrained" else None

    @field_validator("policy")
    @classmethod
    def name_a_policy(cls, name: str) -> str:
        if name not in POLICY_NAMES and not is_plugin(name):
            raise ValueError(f"{name!r} should be one of {', '.join(POLICY_NAMES)}, or a module:name")
        return name

    @model_validator(mode="after")
    def divide_width_among_heads(self) -> Self:
        if self.policy == "transformer" and self.width % (2 * self.heads):
            raise ValueError("a transformer's width must be a multiple of twice its heads")
        return self


class TrainSettings(Section):
    """The train stage: the objective and the optimiser. The symbols are those of the CRL paper."""

    objective: ObjectiveName = Field("crl", description="xe (cross-entropy), scst, diversity, crl-paper, crl or gan.")
    curiosity: bool | None = Field(None, description="Add the curiosity reward. null: under the crl objectives.")
    epochs: int = Field(10, ge=0, description="Passes over the texts. The best is kept. 0: pretrained, untuned.")
    monitor: ChoiceName = Field("cider", description="The metric that chooses the epoch and the decoding, on val.")
    unpaired_epochs: int = Field(
        0, ge=0, description="This many of the epochs, the first, read data.unpaired's texts too."
    )
    unpaired_texts: int | None = Field(None, ge=1, description="How many of those texts an epoch, in turn. null: all.")
    seed: Seed = Field(0, description="The same seed gives the same weights on one machine.")
    start_from: int | None = Field(None, ge=1, description="Begin with this registered version's weights.")
    batch_size: int = Field(16, ge=1, description="Paragraphs a step.")
    learning_rate: float = Field(0.002, gt=0, description="Adam's initial learning rate.")
    learning_rate_decay: float = Field(0.85, gt=0, le=1, description="Each decay multiplies it by this.")
    decay_every: int = Field(1, ge=1, description="The epochs from one decay to the next.")
    max_tokens: int = Field(175, ge=2, description="Training texts and samples are cut here.")
    repeat_penalty: Weight = Field(2.0, description="As decode.repeat_penalty, for samples and each epoch's score.")
    warm_up_epochs: int = Field(
        6, ge=0, description="crl, scst, diversity, gan: the first epochs, of cross-entropy alone."
    )
    fine_tune_rate: float = Field(5e-5, gt=0, description="scst, diversity: the learning rate after that warm-up.")
    fine_tune_texts: int | None = Field(None, ge=1, description="Texts an epoch after a warm-up, at random. null: all.")
    imitation_decay: float = Field(
        0.9, ge=0, le=1, description="CRL's imitation weighs delta ** its epochs of sampling."
    )
    rl_weight: Weight = Field(0.5, description="The weight w of the reinforcement loss.")
    samples: int = Field(2, ge=1, description="Paragraphs sampled a photo. crl needs two or more.")
    temperature: float = Field(0.6, gt=0, description="The sampling temperature.")
    reward: dict[RewardName, Weight] = Field(
        {"bleu_4": 1.0, "cider": 2.0}, min_length=1, description="Weights of metrics, built in or module:name."
    )
    td_lambda: float = Field(1.0, ge=0, le=1, description="Below 1, early words get less of a paragraph's reward.")
    curiosity_weight: Weight = Field(0.05, description="Rho, the weight of the curiosity reward.")
    action_weight: Weight = Field(0.2, description="crl-paper: alpha, the weight of the AP-Net's loss.")
    state_weight: Weight = Field(0.8, description="crl-paper: beta, the weight of the SP-Net's loss.")
    kl_weight: Weight = Field(0.0, description="pretrained: the weight of its KL divergence from the untuned model.")

    @model_validator(mode="after")
    def suit_the_objective(self) -> Self:
        if self.objective == "crl" and self.samples < 2:
            raise ValueError("crl compares each sample with the others, so samples must be at least 2")
        if self.objective in ("scst", "diversity") and self.warm_up_epochs >= self.epochs:
            raise ValueError(
                f"warm_up_epochs must be less than epochs, or {self.objective} would never get past its warm-up"
            )
        return self


class DecodeSettings(Section):
    """The export stage: how the bundle searches for a paragraph. A change here retrains nothing."""

    beam: int = Field(2, ge=1, le=64, description="The beam's width. 1 is greedy search.")
    repeat_penalty: Weight = Field(2.0, description="Each earlier use of a trigram divides its odds by 2 ** this.")
    echo_penalty: Weight = Field(
        0.0, description="A word that the paragraph has used has its odds divided by 2 ** this."
    )
    length_penalty: Weight = Field(1.0, description="A beam's paragraphs rank by log-probability / length ** this.")
    max_tokens: int = Field(175, ge=1, description="The longest paragraph, in words and punctuation marks.")
    min_tokens: int | None = Field(
        None, ge=0, description="The shortest. null: 0 or the training texts' median, whichever is better on val."
    )
    length: int | None = Field(
        0, ge=0, description="Words to aim at. 0: as the policy likes. null: the usual length, if better on val."
    )
    whole_sentences: bool | None = Field(
        None, description="End on a full stop, and write no sentence twice. null: if most training texts end so."
    )
    consensus: Weight = Field(0.0, description="Bias towards phrases common for similar photos, if better on val.")
    checker: str | None = Field(
        None,
        min_length=1,
        description="A model that checks each sentence against the photo, in place of the beam. null: none.",
    )
    min_support: float = Field(
        0.5, ge=0, le=1, description="With a checker, a sentence with less support is not written."
    )

    @model_validator(mode="after")
    def leave_room_to_end(self) -> Self:
        if (self.min_tokens or 0) >= self.max_tokens:
            raise ValueError("min_tokens must be less than max_tokens")
        if (self.length or 0) >= self.max_tokens:
            raise ValueError("length must be less than max_tokens")
        if self.length and self.min_tokens:
            raise ValueError("length and min_tokens cannot both be set, so make one of them 0")
        return self


class EvaluateSettings(Section):
    """The evaluate stage. A change here retrains nothing, unless train.monitor uses the checker."""

    metrics: list[MetricName] = Field([], description="Your own metrics to log beside the built-in ones: module:name.")
    checker: str | None = Field(
        None, min_length=1, description="The model that measures truth, here and in the gate. null: not measured."
    )
    judge: str | None = Field(
        None, min_length=1, description="An image-text model for retrieval and CLIPScore. null: not measured."
    )


class ComputeSettings(Section):
    """How the work uses the machines. A change here retrains nothing."""

    precision: Literal["auto", "fp32"] = Field(
        "auto",
        description="auto: 16-bit products where the hardware has them, or else 8-bit in a frozen base. Or fp32.",
    )
    processes: int = Field(1, ge=1, description="Processes on this machine, one a GPU. They split each batch.")
    engine: EngineName = Field(
        "local", description="Where features, caption, fill, verify and ablate run. ray: on RAY_ADDRESS's cluster."
    )


class MlflowSettings(Section):
    """What a shared MLflow is given. A change here retrains nothing."""

    upload_data: bool = Field(
        False, description="Also send it the report's photos, the predictions, and your texts and file names."
    )


class GateSettings(Section):
    """How a new version is compared with the champion. A change here retrains nothing."""

    promote: Literal["auto", "manual"] = Field(
        "manual", description="auto: a version that passes becomes champion at once. manual: it waits for a person."
    )
    metric: ChoiceName = Field("cider", description="The metric by which it must beat the champion.")
    margin: Weight = Field(0.0, description="0: it must be shown better. Else no worse by this much of the metric.")
    truth_margin: Weight = Field(5.0, description="A loss of this much truth must be ruled out. Such a gain can win.")
    min_photos: int = Field(30, ge=2, description="With fewer photos to compare on, the verdict is too-few-photos.")
    max_flawed_share: float = Field(
        0.05, ge=0, le=1, description="This share more of its paragraphs than of people's may repeat or break off."
    )
    min_gap_share: Weight = Field(0.5, description="Its lead over the wrong photo, as a share of the champion's.")
    max_slowdown: float = Field(
        2.0, ge=1, description="Its time for a photo, as a multiple of the champion's. Not for a slower kind of model."
    )


class ScheduleSettings(Section):
    """Retraining, under `paracap up` or `paracap deploy`. A change here retrains nothing."""

    cron: str | None = Field("0 2 * * *", min_length=1, description="When to look for new data. null: only if asked.")
    timezone: str = Field("UTC", min_length=1, description="The time zone of cron, such as Europe/Paris.")
    interval_seconds: int | None = Field(None, ge=1, description="Look this often, in place of cron.")
    settle_seconds: Weight = Field(
        60.0, description="The data must be unchanged this long, in case it is being copied."
    )
    retry_seconds: list[Weight] = Field(
        [30.0, 120.0, 600.0], max_length=50, description="The waits before each retry, after a temporary failure."
    )
    warm_start: bool = Field(False, description="When the data changes, set train.start_from to the champion.")
    remote: bool = Field(False, description="Pull from DVC's default remote first, and push to it last.")


class ServeSettings(Section):
    """`paracap serve`, which reads these as it starts. A change here retrains nothing."""

    max_request_mb: float = Field(64.0, gt=0, description="A larger request is answered 413.")
    max_photos: int = Field(64, ge=1, description="A request with more photos is answered 413.")
    max_megapixels: float = Field(64.0, gt=0, le=175, description="A larger photo is refused before it is decoded.")
    max_requests: int = Field(64, ge=1, description="With this many requests in progress, the next is answered 429.")
    poll_seconds: float = Field(2.0, gt=0, le=86400, description="How often the registry is asked where the alias is.")


class Header(Section):
    """As much of params.yaml as it takes to find the workspace's model."""

    format: Literal[1] = Field(1, description="The version of this file's format.")
    names: NameSettings


class Settings(Header):
    data: DataSettings
    features: FeatureSettings = Field(default_factory=FeatureSettings)
    teb: TebSettings = Field(default_factory=TebSettings)
    model: ModelSettings = Field(default_factory=ModelSettings)
    train: TrainSettings = Field(default_factory=TrainSettings)
    decode: DecodeSettings = Field(default_factory=DecodeSettings)
    evaluate: EvaluateSettings = Field(default_factory=EvaluateSettings)
    compute: ComputeSettings = Field(default_factory=ComputeSettings)
    mlflow: MlflowSettings = Field(default_factory=MlflowSettings)
    gate: GateSettings = Field(default_factory=GateSettings)
    schedule: ScheduleSettings = Field(default_factory=ScheduleSettings)
    serve: ServeSettings = Field(default_factory=ServeSettings)

    @model_validator(mode="after")
    def train_what_starts_from_scratch(self) -> Self:
        if not (self.train.epochs or self.model.base_model):
            raise ValueError("train.epochs can be 0 only for the pretrained policy, since any other knows nothing yet")
        return self

    @model_validator(mode="after")
    def give_depth_to_what_reads_it(self) -> Self:
        if self.model.policy == "dam-att" and not self.features.depth:
            raise ValueError(f"dam-att needs a depth model in features.depth, such as {DEPTH_MODEL}")
        if self.model.base_model and self.features.depth:
            raise ValueError("features.depth must be null for the pretrained policy, which reads only its own tower")
        return self

    @model_validator(mode="after")
    def keep_the_checkers_apart(self) -> Self:
        if "support" in self.train.reward and not self.decode.checker:
            raise ValueError("the reward support needs decode.checker")
        if "true_content" in (self.train.monitor, self.gate.metric) and not self.evaluate.checker:
            raise ValueError("true_content, as train.monitor or gate.metric, needs evaluate.checker")
        for key, model in (("checker", self.evaluate.checker), ("judge", self.evaluate.judge)):
            if model and self.decode.checker and bare_name(model) == bare_name(self.decode.checker):
                raise ValueError(f"evaluate.{key} must be another model than decode.checker, whose choices it scores")
        return self


def bare_name(model: str) -> str:
    """The same for OWNER/NAME, any revision of it, and a folder that holds a copy."""
    return PurePath(model).name.partition("@")[0].lower()
