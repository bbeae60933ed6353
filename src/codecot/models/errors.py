"""Why a request got no answer. None of these is ever scored as a wrong answer."""

from codecot.errors import CodeCoTError, InputError
from codecot.exchange import Cost


class ModelError(CodeCoTError):
    """A request could not be answered, and the next one would fare no better.

    Attributes:
        said: The server's own explanation, whole.
        billed: What the server counted for the request all the same, if anything.
    """

    said = ""
    billed: Cost | None = None


class ModelSettingError(ModelError, InputError):
    """The key, the address or the model's name is wrong."""

    exit_code = 2


class BudgetSpent(ModelError):
    """The user's budget allows no further request."""


class MissingReply(ModelError):
    """Only recorded replies may be used, and this request has none."""


class RequestFailed(ModelError):
    """This request failed; others may still succeed."""


class ContextOverflow(RequestFailed):
    """The request is longer than the model's context."""


class Filtered(RequestFailed):
    """A content filter refused the request. The client makes that the model's answer, since it would happen again."""


class Unavailable(RequestFailed):
    """A rate limit, server error, time-out or dropped connection: worth trying again."""

    def __init__(self, message: str, *, retry_after: float | None = None, rate_limited: bool = False) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.rate_limited = rate_limited
