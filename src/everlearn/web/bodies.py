"""What the service's requests may hold."""

from typing import Annotated, Self

from fastapi import Depends, Request
from pydantic import BaseModel, ConfigDict, Field, model_validator

from everlearn.indexing.browsing import Filter

LARGEST_PAGE, MOST_CONDITIONS = 1000, 50


async def _body(request: Request) -> bytes:
    return await request.body()


Upload = Annotated[bytes, Depends(_body)]
Count = Annotated[int, Field(ge=1, le=LARGEST_PAGE)]


class Relabelling(BaseModel):
    label: Annotated[str, Field(max_length=1000)] | None
    ids: list[str] = []
    cluster: int | None = None
    grouping: int | None = None
    """That of the cluster as it was shown."""


class Removal(BaseModel):
    ids: Annotated[list[str], Field(min_length=1)]


class Listing(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt filter must not match everything

    filter: Filter = Filter()
    offset: Annotated[int, Field(ge=0)] = 0
    limit: Count = 100

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if len(self.filter.metadata) > MOST_CONDITIONS:
            raise ValueError(f"a filter may have at most {MOST_CONDITIONS} conditions")
        return self
