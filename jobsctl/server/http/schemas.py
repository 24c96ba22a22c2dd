"""The requests and replies that only the HTTP API has."""

import re
from dataclasses import dataclass
from typing import Annotated, TypeVar

from aiohttp import web
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, FiniteFloat, NonNegativeInt

from jobsctl.controller.admission.submission import Variables, WorkerCount
from jobsctl.errors import InvalidInputError
from jobsctl.spec import Config
from jobsctl.state.tokens import Role

M = TypeVar("M", bound=BaseModel)
_Count = Annotated[int, Field(ge=0, le=2**43)]  # file systems refuse an offset far beyond


async def read(request: web.Request, kind: type[M]) -> M:
    """From the body, or if there is none, from the query."""
    if not (body := await request.read()):
        return kind.model_validate(dict(request.query))
    if request.query:
        raise InvalidInputError("Send a body or a query, not both.")
    return kind.model_validate_json(body)


def _user_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.@+-]{0,63}", name, re.ASCII):
        raise ValueError("use up to 64 letters, digits and _ . @ + -")
    return name


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, defer_build=True)


class Jobs(_Request):
    ids: list[int]


class Retry(Jobs):
    secrets: Variables = Field(default_factory=dict)
    key: str | None = None
    checkpoint: _Count | None = None  # to start from, in place of the latest


class Checkpoint(_Request):
    number: _Count | None = None


class Preempt(_Request):
    rank: NonNegativeInt = 0
    notice: Annotated[float, Field(ge=0, le=86400)] | None = None


class Events(_Request):
    job: int | None = None
    after: _Count = 0
    follow: bool = False


class Logs(_Request):
    task: str | None = None
    follow: bool = False
    tail: _Count | None = None
    offsets: list[tuple[int, int, int, _Count]] = []  # task, attempt, rank, and where to resume


class Exec(_Request):
    task: str | None = None
    rank: NonNegativeInt = 0


class Resize(_Request):
    workers: WorkerCount


class Check(_Request):
    clouds: list[str] = []
    config: Config = Field(default_factory=Config.model_construct)
    accounts: dict[str, str] | None = None


class Since(_Request):
    since: FiniteFloat = 0


class Port(_Request):
    port: Annotated[int, Field(ge=0, le=65535)] = 0  # on loopback; 0 is any


class NewToken(_Request):
    user: Annotated[str, AfterValidator(_user_name)]
    role: Role = Role.USER
    seconds: Annotated[FiniteFloat, Field(gt=0, le=1e10)] | None = None


@dataclass(frozen=True)
class JobIds:
    job_ids: list[int]


@dataclass(frozen=True)
class TokenText:
    id: int
    token: str


@dataclass(frozen=True)
class Ticket:
    ticket: str
    origin: str | None  # on loopback, for a caller on the controller's own machine


@dataclass(frozen=True)
class ControllerInfo:
    pid: int
    version: str
    active_jobs: int
    enabled_clouds: list[str]
    listen: str | None
    fingerprint: str | None  # of its self-signed certificate
    user: str
    role: Role
