"""The bodies of the service's responses, as OpenAPI describes them."""

from typing import Literal

from pydantic import BaseModel, Field
from starlette.responses import JSONResponse

from paracap.core.errors import ParacapError

ProblemKind = Literal["not_found", "registry_away", "load_failed"]


class Sentence(BaseModel):
    text: str
    support: float = Field(description="The checker's probability that it is true of the photo, from 0 to 1.")


class Captioned(BaseModel):
    image: str = Field(description="The file's name, as it was sent. Of one item's photos, the first.")
    paragraph: str
    model: str = Field(description="The model that wrote it, as NAME/VERSION.")
    sentences: list[Sentence] = Field([], description="The paragraph's. Absent if the model has no checker.")


class Attention(BaseModel):
    words: list[str] = Field(description="Joined with nothing between them, they are the paragraph.")
    boxes: list[list[float]] = Field(description="Each region's left, top, right and bottom, from 0 to 1.")
    weights: list[list[float]] | None = Field(description="For each word, a weight for each region.")
    why_none: str | None = Field(description="Why this model has no weights to show.")


class WithAttention(Captioned):
    attention: Attention


class Unreadable(BaseModel):
    image: str
    error: str


class Readiness(BaseModel):
    ready: bool
    model: str | None
    problem: ProblemKind | None = Field(description="Why the model may not be the one that the alias names.")
    detail: str | None = Field(description="The problem in words. Where there is a token, only its holder reads this.")


class ChallengerReadiness(Readiness):
    fields: list[str] = Field([], description="Those that it reads.")
    photos: int = Field(1, description="How many of an item's photos it reads.")


class Refusal(BaseModel):
    error: str
    mend: str = Field(description="How to fix it.")


class RefusedError(ParacapError):
    def __init__(self, status: int, cause: str, hint: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(cause, hint)
        self.status, self.headers = status, headers

    def response(self) -> JSONResponse:
        return JSONResponse(Refusal(error=self.cause, mend=self.hint).model_dump(), self.status, self.headers)
